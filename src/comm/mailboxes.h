#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "comm/replica_group.h"

namespace shoal {

/// Holds one message of any length from each replica, in shared memory. Other replicas may read a message after the
/// next barrier, and the supervisor may once the replica is idle or has failed.
class Mailboxes {
 public:
  explicit Mailboxes(const ReplicaGroup& group)
      : arena_(group.arena()), boxes_(arena_.make_array<Box>(group.replicas())) {}

  /// Replaces the replica's message.
  void write(std::size_t replica, std::string_view message) const {
    std::copy(message.begin(), message.end(), boxes_[replica].bytes.reserve(arena_, message.size()));
    boxes_[replica].size = message.size();
  }

  std::string_view read(std::size_t replica) const { return {boxes_[replica].bytes.data(), boxes_[replica].size}; }

 private:
  /// The buffer that holds one replica's message.
  struct alignas(kCacheLine) Box {
    SharedBuffer<char> bytes;
    std::size_t size = 0;
  };

  Arena& arena_;
  std::span<Box> boxes_;
};

}  // namespace shoal
