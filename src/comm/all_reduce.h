#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "comm/replica_group.h"

namespace shoal {

/// Sums arrays of floats, one or more from each replica. The sums run in a fixed order, so they repeat bit for bit.
///
/// On one host each replica adds up its own share of all the arrays, in shared memory. With several hosts, a thread of
/// the supervisor adds them up and exchanges the sums. That thread works from the end of the arrays, bucket by bucket,
/// as soon as they are `ready`, while a backward pass is still filling in their start.
class AllReduce {
 public:
  /// `starts` are the rising positions at which a bucket may start. The object must not move.
  AllReduce(const ReplicaGroup& group, std::size_t size, std::size_t inputs_per_replica = 1,
            std::span<const std::size_t> starts = {});
  AllReduce(const AllReduce&) = delete;
  AllReduce& operator=(const AllReduce&) = delete;

  /// Returns the array that a replica fills in each round: after `begin`, and before `ready` from 0 and a barrier.
  std::span<float> input(std::size_t replica, std::size_t index = 0) const {
    return {inputs_[at(replica, index)], size_};
  }
  void begin(std::size_t replica, std::size_t index = 0) const { ++progress_[at(replica, index)].rounds; }
  /// Says that the input's values are final from position `first` on.
  void ready(std::size_t replica, std::size_t index, std::size_t first) const;

  /// Waits for the sums, and returns the positions that this replica is to reduce. Call it after the round's barrier.
  Range await_share(std::size_t replica) const;
  /// Writes the sums from position `first` on.
  void reduce(std::size_t first, std::span<float> sums) const;

 private:
  /// How far one input array has been filled in.
  struct alignas(kCacheLine) Progress {
    std::uint32_t rounds = 0;
    std::atomic<std::uint32_t> buckets = 0;  ///< The buckets that have become ready, over all rounds.
  };

  std::size_t at(std::size_t replica, std::size_t index) const { return replica * inputs_per_replica_ + index; }
  void sum_inputs(std::size_t first, std::span<float> sums) const;
  void relay(std::uint64_t channel) const;

  const ReplicaGroup& group_;
  std::size_t size_;
  std::size_t inputs_per_replica_;
  std::vector<float*> inputs_;
  std::span<Progress> progress_;

  // These members are used only with several hosts.
  std::vector<Range> buckets_;  ///< The buckets, from the end of the arrays to their start.
  std::span<float> totals_;
  EventCount& readied_;
  EventCount& totalled_;  ///< Counts the rounds whose totals are complete.
};

}  // namespace shoal
