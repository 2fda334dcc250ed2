#pragma once

#include "base/random.h"
#include "device/parameter_kernels.h"
#include "embedding/usage.h"
#include "optim/moving_average.h"

// These kernels find, add, update and copy the rows of an embedding table on a device.

namespace shoal::device {

/// What lies before the values of a table row. Together they are a *record*.
struct alignas(16) RowHead {
  SHOAL_HOST_DEVICE static RowHead& of(const float* row) {
    return reinterpret_cast<RowHead*>(const_cast<float*>(row))[-1];
  }

  std::uint64_t key;
  Index has_changed;  ///< The host's copy of the row is out of date.
};

/// Says where the parts of a row lie among its values, as its `RowFormat` does.
struct RowLayout {
  SHOAL_HOST_DEVICE Usage usage_of(const float* row) const {
    return keeps_usage ? Usage{same_bits<Index>(row[values - 2]), same_bits<Index>(row[values - 1])} : Usage{};
  }

  Index width;
  Index values;
  Index first_offset;  ///< The offsets of the moving average start here. It is 0 if there is none.
  bool keeps_usage;
  MovingAverage average;
};

/// A table's records and its index. The index uses open addressing, and its entries are those of a `RowIndex`.
struct TableView {
  static constexpr Index kChunkBits = 14;
  static constexpr Index kChunkRows = 1U << kChunkBits;
  static constexpr std::uint64_t kRowMask = UINT32_MAX;

  SHOAL_HOST_DEVICE float* row(Index number) const {
    return chunks[number >> kChunkBits] + std::size_t{number % kChunkRows} * record_floats +
           sizeof(RowHead) / sizeof(float);
  }

  SHOAL_HOST_DEVICE float* find(std::uint64_t key) const {
    for (std::uint64_t cell = key >> 32U;; ++cell) {
      const std::uint64_t entry = entries[cell & mask];
      if (entry == 0) return nullptr;
      if ((entry ^ key) > kRowMask) continue;
      float* candidate = row(static_cast<Index>(entry) - 1);
      if (RowHead::of(candidate).key == key) return candidate;
    }
  }

  SHOAL_HOST_DEVICE void enter(std::uint64_t key, Index number) const {
    const std::uint64_t entry = (key & ~kRowMask) | (number + 1);
    for (std::uint64_t cell = key >> 32U; store_if_zero(entries + (cell & mask), entry) != 0;) ++cell;
  }

  std::uint64_t* entries;
  std::uint64_t mask;
  float* const* chunks;  ///< Each has `kChunkRows` records.
  Index* rows;           ///< This counts the rows.
  Index record_floats;
};

/// Finds the rows of distinct keys. If `initial_rest` is set, a key that the table lacks gets a new row, with the
/// weights of `GrowingTable::initial_weights`. An item is one key, and there may be more items than keys.
struct FindRows {
  SHOAL_HOST_DEVICE void operator()(std::size_t slot) const {
    if (count != nullptr && slot >= *count) return;
    const std::uint64_t key = keys[slot];
    float* row = table.find(key);
    if (row == nullptr && initial_rest != nullptr) {
      const Index number = take_number(table.rows);
      row = table.row(number);
      RowHead::of(row).key = key;
      const Random own = random.at(key);
      for (Index i = 0; i < width; ++i) row[i] = initial_bound * own.symmetric(i);
      for (Index i = width; i < values; ++i) row[i] = initial_rest[i - width];
      table.enter(key, number);
    }
    rows[slot] = row;
  }

  TableView table;
  const std::uint64_t* keys;
  const Index* count;
  float** rows;
  const float* initial_rest;
  Random random;
  float initial_bound;
  Index width;
  Index values;
};

/// Enters the rows into a new index. An item is one row.
struct IndexRows {
  SHOAL_HOST_DEVICE void operator()(std::size_t item) const {
    const auto number = static_cast<Index>(item);
    table.enter(RowHead::of(table.row(number)).key, number);
  }

  TableView table;
};

/// Copies the weights of rows into the lines of `out`, and after them 1, or only zeros for a row that is null. With
/// `step`, it copies their moving average. An item is one value of `out`.
struct PullRows {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    const float* row = rows[at / stride];
    const auto column = static_cast<Index>(at % stride);
    float value = row == nullptr ? 0 : column < layout.width ? row[column] : 1;
    if (step != nullptr && row != nullptr && column < layout.width && layout.first_offset > 0)
      value +=
          layout.average.retained(layout.usage_of(row).last, step->steps_taken) * row[layout.first_offset + column];
    out[at] = value;
  }

  RowLayout layout;
  const StepValues* step;
  const float* const* rows;
  float* out;
  Index stride;
};

/// Lists the rows of a range that have changed, with their keys, and marks them as unchanged. An item is one row.
struct ListChanges {
  SHOAL_HOST_DEVICE void operator()(std::size_t item) const {
    float* row = table.row(first + static_cast<Index>(item));
    RowHead& head = RowHead::of(row);
    if (head.has_changed == 0) return;
    head.has_changed = 0;
    const Index place = take_number(count);
    keys[place] = head.key;
    rows[place] = row;
  }

  TableView table;
  Index first;
  Index* count;
  std::uint64_t* keys;
  float** rows;
};

/// Copies all values of some rows to a page, or from it. An item is one value.
struct CopyPage {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    float& in_row = rows[at / values][at % values];
    if (fills_page) {
      page[at] = in_row;
    } else {
      in_row = page[at];
    }
  }

  float* const* rows;
  float* page;
  Index values;
  bool fills_page;
};

/// Applies the sums of gradients to their slots' rows as `GradientSums` does, and zeroes the sums. Item i takes the
/// slots i, i + `items` and so on.
struct UpdateRows {
  /// The weights of a row that have one optimizer.
  struct Part {
    Index first;
    Index count;
    Index first_state;  ///< This is counted from the row's start.
    Index state_stride;
    float rare_decay;
  };

  SHOAL_HOST_DEVICE void operator()(Index item, Warp warp) const {
    const float unit = 1 / fixed_point.units_in_one();
    for (Index slot = item, end = *count; slot < end; slot += items)
      update_row(rows[slot], sums + std::size_t{slot} * layout.width, unit, warp);
  }

  SHOAL_HOST_DEVICE void update_row(float* row, std::int64_t* row_sums, float unit, Warp warp) const {
    Usage usage = layout.usage_of(row);
    const std::uint64_t steps_taken = step->steps_taken;
    if (most_norm > 0) {
      unit *= clip_factor(most_norm, warp.sum_of(layout.width, [&](Index i) {
        const float gradient = fixed_point.read(row_sums[i]) * unit;
        return gradient * gradient;
      }));
    }
    const float retained = layout.first_offset > 0 ? layout.average.retained(usage.last, steps_taken + 1) : 0;
    const float idle_steps = usage.last > 0 && usage.last < steps_taken ? steps_taken - usage.last : 0;

    for (Index number = 0; number < part_count; ++number) {
      const Part part = parts[number];
      const bool learns = number > 0 || usage.count != Usage::kFrozen;
      const float decay = std::fmax(1 - part.rare_decay * idle_steps, 0.0F);
      const auto gradient_of = [&](Index i) { return fixed_point.read(row_sums[part.first + i]) * unit; };
      kernels::UpdateParams update = step->updates()[first_update + number];
      if (update.rule == kernels::UpdateRule::kRowAdagrad && learns) {
        const float earlier = row[part.first_state];
        const float squares = earlier + warp.sum_of(part.count, [&](Index i) {
          const float gradient = effective_gradient(update, row[part.first + i] * decay, gradient_of(i));
          return gradient * gradient;
        }) / static_cast<float>(part.count);
        warp.synchronize();
        if (warp.lane == 0) row[part.first_state] = squares;
        update.learning_rate /= std::sqrt(squares) + update.epsilon;
      }
      warp.for_each(part.count, [&](Index i) {
        const Index column = part.first + i;
        float* state = row + part.first_state + i;
        const float before = row[column];
        // FTRL computes the weights anew from its first vector of state, so that must shrink with them.
        if (update.rule == kernels::UpdateRule::kFtrl && learns) *state *= decay;
        const float after = learns ? updated(update, before * decay, gradient_of(i), state, part.state_stride) : before;
        row[column] = after;
        row_sums[column] = 0;
        if (layout.first_offset == 0) return;
        float& offset = row[layout.first_offset + column];
        offset = retained * offset + step->lag * (before - after);
      });
    }

    warp.synchronize();
    if (warp.lane != 0) return;
    RowHead::of(row).has_changed = 1;
    if (!layout.keeps_usage) return;
    usage.touch(steps_taken);
    row[layout.values - 2] = same_bits<float>(usage.count);
    row[layout.values - 1] = same_bits<float>(usage.last);
  }

  RowLayout layout;
  FixedPoint fixed_point;
  const StepValues* step;
  float* const* rows;
  const Index* count;
  std::int64_t* sums;
  Index items;
  Index first_update;  ///< The parts' optimizers start here among the step's.
  float most_norm;     ///< It is 0 if the norm is not clipped.
  Index part_count;
  std::array<Part, 2> parts;
};

}  // namespace shoal::device
