#pragma once

#include <vector>

#include "base/key_index.h"
#include "embedding/growing_table.h"

namespace shoal {

/// Adds up one step's gradients for each distinct key, and updates those rows of a table.
class GradientSums {
 public:
  explicit GradientSums(std::size_t width) : width_(width) {}

  /// Starts a step in which `add` is called `most` times at most.
  void reset(std::size_t most);
  /// `gradient` is borrowed until `apply`. `row` is the key's in the table, if that is known.
  void add(std::uint64_t key, const float* gradient, const float* row = nullptr);
  /// The keys are of one shard, which the caller owns. New keys join the table.
  void apply(GrowingTable& table, const kernels::Step& step);

  std::span<const std::uint64_t> keys() const { return index_.keys(); }
  const float* sum(std::size_t number) const { return gradients_[number]; }
  /// After `apply`: the key's row if it changed, or null.
  const float* updated_row(std::uint64_t key) const {
    const std::uint32_t number = index_.find(key);
    return number == KeyIndex::kAbsent ? nullptr : rows_[number];
  }

 private:
  std::size_t width_;
  KeyIndex index_;
  std::vector<float*> rows_;
  std::vector<const float*> gradients_;
  Buffer<float> sums_;  ///< Only keys that come more than once use their place.
  std::vector<std::uint64_t> unknown_keys_;
  std::vector<std::size_t> unknown_numbers_;
};

}  // namespace shoal
