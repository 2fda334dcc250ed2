#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <string>
#include <string_view>

#include "base/arena.h"
#include "base/range.h"
#include "data/rows.h"
#include "kernels/matrix.h"
#include "metrics/metrics.h"
#include "shoal/error.h"

namespace shoal {

/// A model's outputs for some of one host's validation rows, in order, with the rows' labels. It owns no memory.
struct Scored {
  std::span<const float> scores() const { return {outputs.data, outputs.rows * outputs.columns}; }
  Targets targets() const {
    return {labels.data(), groups.empty() ? nullptr : groups.data(), weights.empty() ? nullptr : weights.data()};
  }

  kernels::ConstMatrix outputs;
  std::span<const float> labels;          ///< [rows, labels]
  std::span<const std::uint64_t> groups;  ///< It is empty if the rows are not grouped.
  std::span<const float> weights;         ///< It is empty if the rows have no weights.
  bool has_more = false;
};

/// Returns scored rows as a message.
std::string pack(const Scored& scored);
/// Reads what `pack` wrote. The result borrows from the message.
Scored unpack_scored(std::string_view message);

/// The shared memory into which a host's replicas write the model's outputs for one round of validation rows. The first
/// replica to write sets how many values a row has.
class Outputs {
 public:
  /// A replica scores this many rows at once. The pieces are the same for any number of replicas, and so are their
  /// outputs, bit for bit.
  static constexpr std::size_t kPieceRows = 512;

  /// The more `outputs` a row has, the fewer rows a round has, down to one piece for each of the `replicas`.
  Outputs(Arena& arena, std::size_t labels, std::size_t outputs, std::size_t replicas)
      : arena_(arena),
        round_rows_(std::min(kMostRows, kPieceRows * std::max(kMostValues / kPieceRows / outputs, replicas))),
        first_(arena.make<std::atomic<const kernels::Matrix*>>()),
        labels_(arena.make_array<float>(round_rows_ * labels)),
        groups_(arena.make_array<std::uint64_t>(round_rows_)),
        weights_(arena.make_array<float>(round_rows_)) {}

  /// Validation goes through each host's rows in rounds of this many.
  std::size_t round_rows() const { return round_rows_; }

  /// Returns the place for the outputs of `range` of the round.
  kernels::Matrix rows(Range range, std::size_t width) const {
    if (const kernels::Matrix* none = nullptr; first_.load() == none) {
      // A replica that loses this race has wasted addresses, but no memory.
      auto& mine = arena_.make<kernels::Matrix>();
      mine = {arena_.make_array<float>(round_rows_ * width).data(), round_rows_, width, width};
      first_.compare_exchange_strong(none, &mine);
    }
    const kernels::Matrix& all = *first_.load();
    if (all.columns != width) throw Error("the model's output changes its shape from one batch to the next.");
    return {all.row(range.begin), range.size(), width, width};
  }

  void put_labels(std::size_t first, const Rows& piece) const {
    std::ranges::copy(piece.labels, labels_.data() + first * piece.label_width);
    std::ranges::copy(piece.groups, groups_.data() + first);
    std::ranges::copy(piece.weights, weights_.data() + first);
  }

  /// Returns the first `count` rows of the round, which must have been written with that shape.
  Scored first(std::size_t count, const RowShape& shape) const {
    if (count == 0) return {};
    return {rows({0, count}, first_.load()->columns), labels_.first(count * shape.label_width),
            groups_.first(shape.grouped ? count : 0), weights_.first(shape.weighted ? count : 0)};
  }

 private:
  static constexpr std::size_t kMostRows = 1U << 17U;
  static constexpr std::size_t kMostValues = 1U << 21U;

  Arena& arena_;
  std::size_t round_rows_;
  std::atomic<const kernels::Matrix*>& first_;
  std::span<float> labels_;
  std::span<std::uint64_t> groups_;
  std::span<float> weights_;
};

}  // namespace shoal
