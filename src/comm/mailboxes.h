#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "comm/group.h"

namespace shoal {

/// One message of any length from each lane, in shared memory. Others may read it after the next barrier, and the
/// supervisor once the lane rests or has failed.
class Mailboxes {
 public:
  explicit Mailboxes(const Group& group) : arena_(group.arena()), boxes_(arena_.make_array<Box>(group.lanes())) {}

  /// Replaces the lane's message.
  void write(std::size_t lane, std::string_view message) const {
    std::copy(message.begin(), message.end(), boxes_[lane].bytes.reserve(arena_, message.size()));
    boxes_[lane].size = message.size();
  }

  std::string_view read(std::size_t lane) const { return {boxes_[lane].bytes.data(), boxes_[lane].size}; }

 private:
  struct alignas(kCacheLine) Box {
    SharedBuffer<char> bytes;
    std::size_t size = 0;
  };

  Arena& arena_;
  std::span<Box> boxes_;
};

}  // namespace shoal
