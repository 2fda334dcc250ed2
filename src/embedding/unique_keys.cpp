#include "embedding/unique_keys.h"

#include <algorithm>
#include <bit>

namespace shoal {

void UniqueKeys::assign(std::span<const std::uint64_t> keys) {
  keys_ = keys;
  slots_.resize(std::bit_ceil(std::max<std::size_t>(3 * keys.size(), 16)));
  std::fill(slots_.begin(), slots_.end(), kAbsent);
  numbers_.resize(keys.size());
  firsts_.resize(keys.size());
  const std::size_t mask = slots_.size() - 1;
  const std::size_t shift = shift_ = std::countl_zero(mask);
  std::uint32_t* slots = slots_.data();
  std::uint32_t* numbers = numbers_.data();

  // No CPU can foresee whether a key is new, so no branch asks. Nor does an address that is written wait for the
  // answer, as later reads may then wait too. So one pass finds where each key first came, and another numbers those
  // places.
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    std::size_t slot = keys[i] >> shift;
    std::uint32_t first = std::min(slots[slot], i);
    while (keys[first] != keys[i]) {
      slot = (slot + 1) & mask;
      first = std::min(slots[slot], i);
    }
    numbers[i] = slots[slot] = first;
  }
  std::uint32_t count = 0;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    firsts_[count] = i;
    count += numbers[i] == i ? 1 : 0;
  }
  firsts_.resize(count);
  ranks_.resize(keys.size());
  for (std::uint32_t number = 0; number < count; ++number) ranks_[firsts_[number]] = number;
  for (std::uint32_t& number : numbers_) number = ranks_[number];
}

std::uint32_t UniqueKeys::find(std::uint64_t key) const {
  if (slots_.empty()) return kAbsent;
  for (std::size_t slot = key >> shift_; slots_[slot] != kAbsent; slot = (slot + 1) & (slots_.size() - 1)) {
    if (keys_[slots_[slot]] == key) return numbers_[slots_[slot]];
  }
  return kAbsent;
}

}  // namespace shoal
