#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"

namespace shoal {

/// Deduplicates a list of keys, and numbers the distinct ones from 0 in the order in which they first come. Keys must
/// be well-mixed hashes. It is faster than a `KeyIndex`, but takes all keys at once.
class UniqueKeys {
 public:
  static constexpr std::uint32_t kAbsent = ~0U;

  /// `keys` is borrowed for `find`.
  void assign(std::span<const std::uint64_t> keys);
  std::uint32_t find(std::uint64_t key) const;

  /// Returns the number of each key of the list.
  std::span<const std::uint32_t> numbers() const { return numbers_; }
  /// Returns, for each number, where in the list its key first came.
  std::span<const std::uint32_t> firsts() const { return firsts_; }

 private:
  std::span<const std::uint64_t> keys_;
  Buffer<std::uint32_t> slots_;  ///< This is an open-addressing table of places in the list.
  std::size_t shift_ = 0;
  Buffer<std::uint32_t> numbers_;
  Buffer<std::uint32_t> firsts_;
  Buffer<std::uint32_t> ranks_;  ///< This holds the numbers, at only the places in `firsts_`.
};

}  // namespace shoal
