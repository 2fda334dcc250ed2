#pragma once

#include <vector>

#include "base/key_index.h"
#include "embedding/residency.h"

namespace shoal {

/// Adds up one step's gradients for each distinct key, and updates those rows of a table.
class GradientSums {
 public:
  explicit GradientSums(std::size_t width) : width_(width) {}

  /// Starts a step in which `add` is called `most` times at most.
  void reset(std::size_t most);
  /// `gradient` is borrowed until `apply`. `row` is the key's in the table, if that is known.
  void add(std::uint64_t key, const float* gradient, const void* row = nullptr);
  /// The caller owns the shards of the keys. New ones join the table, as its policy allows.
  void apply(GrowingTable& table, const Tick& tick);

  std::span<const std::uint64_t> keys() const { return index_.keys(); }
  const float* sum(std::size_t number) const { return gradients_[number]; }
  /// After `apply` to a table without a cap: the key's row if it changed, or null.
  const void* updated_row(std::uint64_t key) const {
    const std::uint32_t number = index_.find(key);
    return number == KeyIndex::kAbsent ? nullptr : rows_[number];
  }

 private:
  void clip(const OptimizerStack& stack);
  /// Divides the keys into those whose rows are to change, and newcomers.
  void find_rows(const GrowingTable& table, const Tick& tick);
  void note_change(std::size_t number, void* row) {
    numbers_.push_back(number);
    changing_.push_back(row);
  }
  /// Makes the changes that were noted.
  void update(const GrowingTable& table, const Tick& tick);

  std::size_t width_;
  KeyIndex index_;
  std::vector<void*> rows_;
  std::vector<const float*> gradients_;
  Buffer<float> sums_;  ///< Only keys that come more than once use their place.

  std::vector<std::size_t> numbers_;
  std::vector<void*> changing_;
  std::vector<Residency::Newcomer> newcomers_;
  Residency residency_;
  std::vector<kernels::Target> targets_;
  Buffer<float> widened_;
};

}  // namespace shoal
