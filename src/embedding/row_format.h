#pragma once

#include <vector>

#include "embedding/table.h"
#include "optim/stack.h"

namespace shoal {

/// Which ids a table holds, and how.
struct TablePolicy {
  TablePolicy() = default;
  /// Throws if an option is wrong.
  explicit TablePolicy(const TableOptions& options);
  /// That of the table which counts the ids that wait to be admitted.
  TablePolicy for_waiting() const;

  bool is_selective() const { return admit_after > 1 || most_rows > 0; }

  std::uint32_t admit_after = 1;
  std::size_t most_rows = 0;  ///< 0 is no cap.
  /// A table with a cap has so many shards, a power of two, whoever owns them. Each has its part of the cap and evicts
  /// on its own, so the owners need not agree, and their number changes nothing.
  std::size_t cells = 0;
  bool evicts_by_frequency = false;
  bool is_fp16 = false;
  bool keeps_usage = false;  ///< Of each row.
  bool has_frozen_rows = false;
};

/// Throws unless the table has a cap. Call it if a rule of eviction was chosen.
void require_cap_to_evict(const TableOptions& options);

/// How a row has been used. Taken as floats, which checkpoints do, both words are finite.
struct Usage {
  static constexpr std::uint32_t kMost = 0x7F000000;
  /// As a count: the first part of the row does not learn, and the row is never evicted.
  static constexpr std::uint32_t kFrozen = 0x80000000;

  static Usage first(std::uint64_t steps_taken) {
    return {1, static_cast<std::uint32_t>(std::min<std::uint64_t>(steps_taken + 1, kMost))};
  }
  /// A step counts once, in however many updates it comes.
  void touch(std::uint64_t steps_taken) {
    const std::uint32_t step = first(steps_taken).last;
    if (step != last && count < kMost) ++count;
    last = std::max(last, step);
  }

  std::uint32_t count = 0;  ///< Of the batches that had it.
  std::uint32_t last = 0;   ///< The latest of those steps, from 1.
};

/// A row in training: its weights, then the optimizers' state, then perhaps its usage. Pages have the same values,
/// with the weights always as floats.
class RowFormat {
 public:
  RowFormat(std::size_t width, const TablePolicy& policy, OptimizerStack stack);

  const TableShape& shape() const { return shape_; }
  const OptimizerStack& stack() const { return stack_; }
  /// For each part of the stack.
  const std::vector<kernels::Stretch>& stretches() const { return stretches_; }
  std::size_t bytes() const { return weight_bytes_ + rest_.size() * sizeof(float); }
  /// A row of a page is so many vectors of the width, and then `extra` values.
  std::size_t vectors() const { return vectors_; }
  std::size_t extra() const { return values() - vectors_ * shape_.width; }
  std::size_t values() const { return shape_.width + rest_.size(); }

  float* state_of(void* row) const { return reinterpret_cast<float*>(static_cast<std::byte*>(row) + weight_bytes_); }
  Usage& usage_of(void* row) const { return *reinterpret_cast<Usage*>(state_of(row) + rest_.size() - 2); }
  /// The values after the weights, as they start.
  std::span<const float> initial_rest() const { return rest_; }

  void read(const void* row, float* values) const;
  /// Takes all values, or only the weights.
  void write(std::span<const float> values, void* row) const;

 private:
  TableShape shape_;
  OptimizerStack stack_;
  std::size_t weight_bytes_;
  std::size_t vectors_ = 1;
  std::vector<kernels::Stretch> stretches_;
  std::vector<float> rest_;
};

}  // namespace shoal
