#pragma once

#include <string_view>
#include <vector>

#include "comm/mailboxes.h"

namespace shoal {

/// Gives every replica of every host a message from each of them. The object must not move.
class AllGather {
 public:
  /// The bytes that leave this host are added to `bytes`, if that is given.
  explicit AllGather(const ReplicaGroup& group, std::atomic<std::uint64_t>* bytes = nullptr);
  AllGather(const AllGather&) = delete;
  AllGather& operator=(const AllGather&) = delete;

  /// Returns the messages host by host, in replica order. They last until the replica's next call.
  std::vector<std::string_view> operator()(std::size_t replica, std::string_view message) const;

 private:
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
