#pragma once

#include <vector>

#include "embedding/admission.h"
#include "embedding/row_average.h"
#include "embedding/unique_keys.h"

namespace shoal {

/// Adds up one step's gradients for each distinct key, and updates those rows of a table.
class GradientSums {
 public:
  explicit GradientSums(std::size_t width) : width_(width) {}

  /// Starts a step.
  void reset();
  /// The `gradients` of the keys lie one after another, and are borrowed until `apply`. `rows` are the keys' in the
  /// table, where those are known.
  void add(std::span<const std::uint64_t> keys, const float* gradients, const void* const* rows = nullptr);
  void add(std::uint64_t key, const float* gradient) { add({&key, 1}, gradient); }
  /// Makes `keys` and `sum` ready. `apply` does so itself.
  void sum_up();
  /// Updates the rows of the keys, whose shards the caller must own. New keys join the table as its policy allows.
  void apply(GrowingTable& table, const UpdateContext& context);

  std::span<const std::uint64_t> keys() const { return keys_; }
  const float* sum(std::size_t number) const { return sums_.data() + number * width_; }
  /// Returns the key's row if `apply` changed it, or null. The table must have no cap.
  const void* updated_row(std::uint64_t key) const {
    const std::uint32_t number = unique_.find(key);
    return number == UniqueKeys::kAbsent ? nullptr : rows_[number];
  }

 private:
  void clip(const OptimizerStack& stack);
  /// Divides the keys into those whose rows are to change, and candidates for new rows.
  void find_rows(const GrowingTable& table, const UpdateContext& context);
  void note_change(std::size_t number, void* row) {
    numbers_.push_back(number);
    changing_.push_back(row);
  }
  std::span<void* const> changing(Range some) const { return {changing_.data() + some.begin, some.size()}; }
  /// Makes some of the changes that were noted.
  void update(const GrowingTable& table, Range some, const UpdateContext& context);
  /// Rounds the new weights of those rows, which are in `widened_`, into a table of 16 bits.
  void store_fp16(const GrowingTable& table, Range some, std::uint64_t steps_taken);

  std::size_t width_;
  Buffer<std::uint64_t> added_keys_;
  Buffer<const void*> added_rows_;
  Buffer<const float*> added_gradients_;
  UniqueKeys unique_;
  Buffer<std::uint64_t> keys_;
  Buffer<void*> rows_;
  Buffer<float> sums_;

  std::vector<std::size_t> numbers_;
  std::vector<void*> changing_;
  std::vector<AdmissionPolicy::Candidate> candidates_;
  AdmissionPolicy admission_;
  std::vector<kernels::UpdateParams> steps_;
  std::vector<kernels::UpdateTarget> targets_;
  Buffer<float> widened_;
  RowAverager averager_;
};

}  // namespace shoal
