#pragma once

#include <string_view>
#include <vector>

#include "comm/mailboxes.h"

namespace shoal {

/// Gives every replica on every host the message of each replica. The object must not move.
class AllGather {
 public:
  /// The bytes that leave this host are added to `bytes`, if that is given.
  explicit AllGather(const ReplicaGroup& group, std::atomic<std::uint64_t>* bytes = nullptr);
  AllGather(const AllGather&) = delete;
  AllGather& operator=(const AllGather&) = delete;

  /// Returns the messages host by host, in the order of the replicas. They last until this replica's next call.
  std::vector<std::string_view> operator()(std::size_t replica, std::string_view message) const;

 private:
  /// The shared memory through which replicas ask the supervisor's thread to gather from other hosts, and get the
  /// result.
  struct Relay {
    EventCount asked;
    EventCount answered;
    SharedBuffer<char> messages;
    std::size_t size = 0;
  };

  void relay(std::uint64_t channel, std::atomic<std::uint64_t>* bytes) const;

  const ReplicaGroup& group_;
  Mailboxes boxes_;
  Relay& relay_;
};

}  // namespace shoal
