#pragma once

#include "device/memory.h"

namespace shoal::device {

/// Does on a device what a `Lookup` does: gives each distinct key of a batch a slot, grouped by the worker that owns
/// it, and leads from each key to its slot and to its weights.
class KeySlots {
 public:
  explicit KeySlots(Device& device, std::size_t owners = 1) : device_(device), owners_(owners) {}

  /// Makes room for so many keys, and returns where to put them. Nothing moves unless there are more than ever before.
  std::uint64_t* reserve(std::size_t keys);
  /// Gives slots to the first `count` keys.
  void claim(Stream stream, std::size_t count);
  /// Leads each key to its weights, once `slot_rows` have been filled or the weights pulled into the lines of `pulled`.
  void resolve(Stream stream, const Tensor& pulled = {});

  std::size_t count() const { return count_; }
  /// Each owner's slots start at a multiple of this.
  std::size_t owner_slots() const { return keys_.size(); }
  std::size_t all_slots() const { return owners_ * owner_slots(); }

  // These lie on the device.
  const Index* counts() const { return entries_.data(); }
  std::uint64_t* distinct_keys() const { return distinct_keys_.data(); }
  float** slot_rows() const { return slot_rows_.data(); }
  const Index* slots() const { return slots_.data(); }
  const float** rows() const { return rows_.data(); }

 private:
  Device& device_;
  std::size_t owners_;
  std::size_t count_ = 0;
  DeviceArray<std::uint64_t> keys_;
  DeviceArray<Index> entries_;  ///< The owners' counts come before the hash table, so that one call clears both.
  DeviceArray<Index> firsts_;
  DeviceArray<Index> slots_;
  DeviceArray<const float*> rows_;
  DeviceArray<std::uint64_t> distinct_keys_;
  DeviceArray<float*> slot_rows_;
};

}  // namespace shoal::device
