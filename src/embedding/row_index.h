#pragma once

#include <cstdint>

#include "base/arena.h"

namespace shoal {

/// The hash index of one shard of an embedding table, which leads from a key to the numbers of the rows that may be its
/// own. It uses open addressing: a slot holds a key's high half, which also gives its position, and a row's number plus
/// one. The slots are thus nearly in the order of the keys.
class RowIndex {
 public:
  static constexpr std::size_t kNone = SIZE_MAX;

  /// Makes room for so many rows. Call it before anything else.
  void reserve(Arena& arena, std::size_t rows) {
    if (rows > room_ || slots_ == nullptr) grow(arena);
  }
  void add(std::uint64_t key, std::size_t row) {
    // Keys that come in their order, as a saved model's do, crowd one end of an index that is too small for all of
    // them. It then grows early, though not without bound. Keys in random order are never placed so far off.
    constexpr std::size_t kFarthest = 4096;
    if (place((key & ~kRowMask) | (row + 1)) > kFarthest && size_ < kFarthest * row) room_ = 0;
  }
  void clear();

  /// Returns the slot at which the search for a key starts.
  std::size_t first_slot(std::uint64_t key) const { return (key >> 32U) * size_ >> 32U; }
  void prefetch(std::uint64_t key) const { __builtin_prefetch(slots_ + first_slot(key)); }
  /// Returns the first row from `slot` on that may be the key's, or `kNone`. It leaves `slot` after that row.
  std::size_t probe(std::uint64_t key, std::size_t& slot) const {
    for (;;) {
      if (slot == size_) slot = 0;
      const std::uint64_t entry = slots_[slot++];
      if (entry == 0) return kNone;
      if ((entry ^ key) <= kRowMask) return (entry & kRowMask) - 1;
    }
  }

  /// Calls `use(row)` for each key whose high half is from `first` to `last`.
  template <typename Use>
  void for_each_between(std::uint64_t first, std::uint64_t last, const Use& use) const {
    for (std::size_t slot = first_slot(first << 32U), end = first_slot(last << 32U);; ++slot) {
      const std::uint64_t entry = slots_[slot < size_ ? slot : slot - size_];
      if (entry == 0 && slot >= end) return;
      const bool is_wanted = entry != 0 && entry >> 32U >= first && entry >> 32U <= last;
      // A run of slots may wrap around the end, and so be passed twice.
      if (is_wanted && first_slot(entry) <= slot && slot - first_slot(entry) < size_) use((entry & kRowMask) - 1);
    }
  }

 private:
  static constexpr std::uint64_t kRowMask = 0xFFFFFFFFU;

  /// Returns the number of slots that the entry had to pass.
  std::size_t place(std::uint64_t entry) {
    std::size_t slot = first_slot(entry);
    std::size_t passed = 0;
    for (; slots_[slot] != 0; ++passed) slot = slot + 1 == size_ ? 0 : slot + 1;
    slots_[slot] = entry;
    return passed;
  }
  void grow(Arena& arena);

  std::uint64_t* slots_ = nullptr;
  std::size_t size_ = 0;
  std::size_t room_ = 0;
};

}  // namespace shoal
