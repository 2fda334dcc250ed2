#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace shoal {

/// A hash set of 64-bit keys that numbers them from 0 in the order first seen. Keys must be well-mixed hashes.
class KeyIndex {
 public:
  static constexpr std::uint32_t kAbsent = ~0U;

  KeyIndex() { reset(0); }
  explicit KeyIndex(std::span<const std::uint64_t> keys) {
    reset(keys.size());
    for (const std::uint64_t key : keys) insert(key);
  }

  /// Forgets all keys, and makes room for `expected` of them.
  void reset(std::size_t expected) {
    keys_.clear();
    rebuild(std::bit_ceil(std::max<std::size_t>(2 * expected, 16)));
  }

  std::uint32_t insert(std::uint64_t key) {
    const std::size_t slot = probe(key);
    if (slots_[slot] != kAbsent) return slots_[slot];
    const auto number = static_cast<std::uint32_t>(keys_.size());
    slots_[slot] = number;
    keys_.push_back(key);
    if (2 * keys_.size() > slots_.size()) rebuild(2 * slots_.size());
    return number;
  }

  /// Inserts many keys and writes their numbers. It overlaps their cache misses.
  void insert(std::span<const std::uint64_t> keys, std::uint32_t* numbers) {
    constexpr std::size_t kLag = 8;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (i + 2 * kLag < keys.size()) {
        __builtin_prefetch(&slots_[keys[i + 2 * kLag] >> shift_]);
        // An empty slot's number is negative here, so it fetches the first key.
        __builtin_prefetch(keys_.data() + std::max(static_cast<std::int32_t>(slots_[keys[i + kLag] >> shift_]), 0));
      }
      numbers[i] = insert(keys[i]);
    }
  }

  std::uint32_t find(std::uint64_t key) const { return slots_[probe(key)]; }
  std::size_t size() const { return keys_.size(); }
  std::span<const std::uint64_t> keys() const { return keys_; }

 private:
  std::size_t probe(std::uint64_t key) const {
    std::size_t slot = key >> shift_;
    while (slots_[slot] != kAbsent && keys_[slots_[slot]] != key) slot = (slot + 1) & mask_;
    return slot;
  }

  void rebuild(std::size_t slots) {
    slots_.assign(slots, kAbsent);
    mask_ = slots - 1;
    shift_ = 64 - std::countr_zero(slots);
    for (std::uint32_t i = 0; i < keys_.size(); ++i) slots_[probe(keys_[i])] = i;
  }

  std::vector<std::uint32_t> slots_;
  std::vector<std::uint64_t> keys_;
  std::size_t mask_ = 0;
  std::size_t shift_ = 0;
};

}  // namespace shoal
