#pragma once

#include "device/step_values.h"

// These row kernels read the rows of embedding tables, and add to those rows' gradients.

namespace shoal::device {

/// Says where the ids of some fields lie among a batch's ids of one table. The fields are either neighbours among the
/// table's fields of single ids, or one field of lists.
struct FieldIds {
  SHOAL_HOST_DEVICE Span of(Index row) const {
    if (starts == nullptr) return {first + row * in_row, fields};
    return {starts[-1] + starts[row], starts[row + 1] - starts[row]};
  }

  const float** rows = nullptr;  ///< These are the weights of each id's table row.
  const Index* slots = nullptr;  ///< Equal ids have one slot, in which their gradients are summed.
  /// For lists, these are as in a list tensor. The word before them is the place of the field's first id.
  const Index* starts = nullptr;
  Index first = 0;
  Index fields = 0;
  Index in_row = 0;  ///< A row has so many single ids in the table.
};

enum class Pooling : std::uint8_t { kNone, kSum, kMean, kMax };

/// Copies `size` weights of each id's table row, from `offset` on. Without pooling, those of single ids go side by
/// side, and those of a list to the lines of a list tensor.
struct Gather {
  /// Returns the first of the ids that has a column's greatest value.
  SHOAL_HOST_DEVICE Index greatest(Span own, Index column) const {
    Index best = own.first;
    for (Index id = best + 1; id < own.first + own.size; ++id)
      best = ids.rows[id][offset + column] > ids.rows[best][offset + column] ? id : best;
    return best;
  }
  SHOAL_HOST_DEVICE float share(Span own) const {
    return pooling == Pooling::kMean ? 1 / static_cast<float>(own.size) : 1;
  }

  template <Index kSize>
  SHOAL_HOST_DEVICE void apply(Index row, Index line, Index column) const {
    const Index field = column / size;
    const Index id = ids.starts != nullptr ? ids.starts[-1] + line : ids.of(row).first + field;
    values.put(line, column, Tensor::load_from<kSize>(ids.rows[id] + offset + (column - field * size)));
  }

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    if (pooling == Pooling::kNone) return for_each_vector(*this, values, row, warp);
    const Span own = ids.of(row);
    if (pooling == Pooling::kMax) {
      return warp.for_each(
          size, [&](Index column) { values.put(row, column, ids.rows[greatest(own, column)][offset + column], adds); });
    }
    warp.for_each_sum(
        size, own.size, [&](Index column, Index i) { return ids.rows[own.first + i][offset + column]; },
        [&](Index column, float sum) { values.put(row, column, sum * share(own), adds); });
  }

  FieldIds ids;
  Tensor values;
  Index offset;
  Index size;
  Pooling pooling;
  bool adds;
  bool is_aligned;
};

/// Undoes a `Gather` whose `values` are the gradients of its result: adds them to the sums of the ids' slots.
struct Scatter {
  /// A value that is to be added to a sum.
  struct Term {
    std::int64_t* sum;
    float value;
  };

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const Tensor& gradient = gather.values;
    const Index size = gather.size;
    const Span own = gather.ids.of(row);
    const Index first_line = gradient.lines(row).first;
    const float factor = fixed_point.units_in_one() * gather.share(own);
    const auto sum_of = [&](Index id, Index column) {
      return sums + std::size_t{gather.ids.slots[id]} * row_width + gather.offset + column;
    };
    if (gather.pooling == Pooling::kMax) {
      return warp.for_each(size, [&](Index column) {
        fixed_point.add(sum_of(gather.greatest(own, column), column), gradient(row, column) * factor);
      });
    }
    const Index line_step = gradient.starts != nullptr ? gradient.stride : 0;
    const Index id_step = gather.pooling == Pooling::kNone && line_step == 0 ? size : line_step;
    gradient.with_values([&](const auto* all) {
      const auto* first = all + std::size_t{first_line} * gradient.stride;
      warp.for_each_loaded(
          own.size * size,
          [&](Index at) {
            const Index i = at / size;
            const Index column = at - i * size;
            return Term{sum_of(own.first + i, column), static_cast<float>(first[i * id_step + column])};
          },
          [&](Index /*at*/, Term term) { fixed_point.add(term.sum, term.value * factor); });
    });
  }

  Gather gather;
  FixedPoint fixed_point;
  std::int64_t* sums;  ///< This is [slots, row_width].
  Index row_width;
};

/// For scoring, gives each id that the table lacks the row that its field's unseen ids share. The batch's first ids are
/// the keys of those rows, and each row that was pulled says after its weights whether it was found.
struct UseFallbacks {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const Span own = ids.of(row);
    warp.for_each(own.size, [&](Index i) {
      const float*& weights = ids.rows[own.first + i];
      if (weights[row_width] == 0) weights = ids.rows[first_fallback + (ids.starts != nullptr ? 0 : i)];
    });
  }

  FieldIds ids;
  Index first_fallback;
  Index row_width;
};

}  // namespace shoal::device
