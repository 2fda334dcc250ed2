#pragma once

#include <span>
#include <vector>

#include "embedding/growing_table.h"

// A table row holds its moving average as of its last update. It catches up with the steps since then only when it is
// updated or read, so a step costs nothing for the rows that it does not touch.

namespace shoal {

/// Takes the moving averages of some table rows through the step that changes their weights.
class RowAverager {
 public:
  /// Notes the rows as they are before the step. `targets` have their weights as floats.
  void begin(const RowFormat& format, std::span<void* const> rows, std::span<const kernels::UpdateTarget> targets,
             std::uint64_t steps_taken);
  /// Updates the averages, once those floats hold the new weights.
  void finish(const RowFormat& format, std::uint64_t steps_taken) const;

 private:
  Buffer<float> earlier_weights_;
  std::vector<kernels::AverageTarget> targets_;
};

/// Shows one thread a growing table with the moving average of each row in place of its weights.
class AveragedTable final : public EmbeddingTable {
 public:
  /// The view borrows both arguments, and so follows the run from step to step.
  AveragedTable(const GrowingTable& table, const std::uint64_t& steps_taken)
      : table_(table), steps_taken_(steps_taken) {}

  TableShape shape() const override { return {table_.width()}; }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override;

 private:
  const GrowingTable& table_;
  const std::uint64_t& steps_taken_;
  mutable Buffer<float> averages_;
};

}  // namespace shoal
