#pragma once

#include <span>

#include "base/random.h"

namespace shoal {

/// Maps the numbers in [0, size) to a random order without storing that order. It applies a Feistel network until the
/// result is in range.
class Permutation {
 public:
  Permutation(std::uint64_t size, Random random);

  std::uint64_t operator()(std::uint64_t index) const { return apply({&index, 1}), index; }
  std::uint64_t inverse(std::uint64_t index) const { return undo({&index, 1}), index; }
  /// `apply` and `undo` map many indices in place, which is much faster than one at a time.
  void apply(std::span<std::uint64_t> indices) const { walk(indices, false); }
  void undo(std::span<std::uint64_t> indices) const { walk(indices, true); }

 private:
  void walk(std::span<std::uint64_t> indices, bool is_inverse) const;
  void run_round(unsigned round, std::span<std::uint64_t> values) const;

  std::uint64_t size_;
  Random random_;
  unsigned half_bits_ = 2;
};

}  // namespace shoal
