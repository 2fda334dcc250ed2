#pragma once

#include <vector>

#include "embedding/table.h"
#include "embedding/table_policy.h"
#include "optim/stack.h"

namespace shoal {

/// Describes the memory of a table row in training: its weights, then the optimizers' state, then perhaps the offsets
/// of its moving average, then perhaps its usage. Pages have the same values, with the weights always as floats.
class RowFormat {
 public:
  RowFormat(std::size_t width, const TablePolicy& policy, OptimizerStack stack);

  const TableShape& shape() const { return shape_; }
  const OptimizerStack& stack() const { return stack_; }
  /// Returns the range of weights and state for each part of the stack.
  const std::vector<kernels::UpdateRange>& update_ranges() const { return update_ranges_; }
  std::size_t bytes() const { return weight_bytes_ + rest_.size() * sizeof(float); }
  /// A row of a page is so many vectors of the width, and then `extra` values.
  std::size_t vectors() const { return vectors_; }
  std::size_t extra() const { return values() - vectors_ * shape_.width; }
  std::size_t values() const { return shape_.width + rest_.size(); }
  /// Returns the number of a row's first values, which are its weights and the optimizers' state.
  std::size_t optimizer_values() const { return shape_.width + state_size_; }

  float* state_of(void* row) const { return reinterpret_cast<float*>(static_cast<std::byte*>(row) + weight_bytes_); }
  float* offsets_of(void* row) const { return state_of(row) + state_size_; }
  Usage& usage_of(void* row) const { return *reinterpret_cast<Usage*>(state_of(row) + rest_.size() - 2); }
  /// Returns the initial values of all that follows the weights.
  std::span<const float> initial_rest() const { return rest_; }

  void read(const void* row, float* values) const;
  /// Reads what a model would store of a row after so many steps: its moving average, or its weights if it has none.
  void read_average(const void* row, std::uint64_t steps_taken, float* weights) const;
  /// Writes a row from all its values, or from its first ones, which include the weights.
  void write(std::span<const float> values, void* row) const;

 private:
  TableShape shape_;
  OptimizerStack stack_;
  std::size_t weight_bytes_;
  std::size_t vectors_ = 1;
  std::size_t state_size_ = 0;
  std::vector<kernels::UpdateRange> update_ranges_;
  std::vector<float> rest_;
};

}  // namespace shoal
