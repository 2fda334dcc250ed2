#pragma once

#include "device/warp.h"
#include "embedding/sharding.h"

// These kernels find the distinct keys of a batch, and give each a *slot*. Which key gets which slot differs from run
// to run, and no result depends on it.

namespace shoal::device {

/// Enters each key into a hash table, of which an entry is a key's place plus one. The first to enter takes the next
/// slot of the worker that owns the key. An item is one key.
struct ClaimSlots {
  SHOAL_HOST_DEVICE void operator()(std::size_t item) const {
    const auto place = static_cast<Index>(item);
    const std::uint64_t key = keys[place];
    for (auto cell = static_cast<Index>(key >> 32U);; ++cell) {
      Index* entry = entries + (cell & mask);
      const Index other = *entry != 0 ? *entry : store_if_zero(entry, place + 1);
      if (other == 0) break;
      if (keys[other - 1] != key) continue;
      firsts[place] = other - 1;
      return;
    }
    const auto owner = static_cast<Index>(Sharding{owners}.of(key));
    const Index slot = owner * owner_slots + take_number(counts + owner);
    firsts[place] = place;
    slots[place] = slot;
    distinct_keys[slot] = key;
  }

  const std::uint64_t* keys;
  Index* entries;
  Index* counts;  ///< Each owner has so many distinct keys.
  Index* firsts;  ///< Each key gets the place of the equal key that took the slot.
  Index* slots;
  std::uint64_t* distinct_keys;
  Index mask;
  Index owners;
  Index owner_slots;  ///< Each owner has room for so many.
};

/// Gives each key the slot that its equal has claimed, and the weights of that slot. Those are where `slot_rows` point
/// or, without these, in the lines of `pulled`. An item is one key.
struct ResolveSlots {
  SHOAL_HOST_DEVICE void operator()(std::size_t place) const {
    const Index slot = slots[firsts[place]];
    if (firsts[place] != place) slots[place] = slot;
    rows[place] = slot_rows != nullptr ? slot_rows[slot] : pulled + std::size_t{slot} * pulled_stride;
  }

  const Index* firsts;
  Index* slots;
  const float** rows;
  float* const* slot_rows;
  const float* pulled;
  Index pulled_stride;
};

/// Adds the gradients that other workers sent to the sums of their keys' slots. An item is one value.
struct AddSums {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    atomic_add(sums + std::size_t{slots[at / width]} * width + at % width, terms[at]);
  }

  const std::int64_t* terms;
  const Index* slots;
  std::int64_t* sums;
  Index width;
};

}  // namespace shoal::device
