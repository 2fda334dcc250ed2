#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "comm/all_gather.h"
#include "train/batches.h"
#include "train/profile.h"
#include "train/trainable.h"

namespace shoal {

/// This host's work in a run, divided among the replicas of its group. Replicas call `train` and `score`. The
/// supervisor calls the rest, and they meet in shared memory. The object must not move.
class Job {
 public:
  /// Runs in each worker after each of its steps, with the batch's mean loss. True ends the run after that step.
  using StepHook = std::function<bool(int rank, const StepInfo& info, double loss)>;

  /// What a replica keeps from one order to the next.
  struct Replica {
    std::size_t number;
    std::unique_ptr<Learner> learner;
    std::unique_ptr<Client> batch_servers;
    Scale scale;
  };

  /// With `free`, workers claim whole batches, and reach the other hosts by it. Without `weighs_scores`, progressive
  /// validation counts each row once, as it did in the first revision.
  Job(const ReplicaGroup& group, const OwnRows& train_rows, const RowStore& valid_rows, const LoopOptions& options,
      StepHook after_step = {}, const NetworkAccess* free = nullptr, bool weighs_scores = true);

  Replica make_replica(std::size_t number, Trainable& trainable) const;
  /// A replica's share of `segment`.
  void train(const Replica& replica, const Segment& segment) const;
  /// A replica's share of a round of the validation rows.
  void score(const Replica& replica, std::size_t round) const;

  void worker_state(const Replica& replica) const {
    worker_states_.write(replica.number, replica.learner->worker_state());
  }

  /// What each replica remembered last.
  std::vector<std::string> worker_states() const;
  /// Call it before each segment.
  void begin(const Segment& segment) const;
  /// This host's part. Exact when the replicas rest, and close while they work.
  SegmentStats stats() const;
  /// The step that a replica is at, counted from 1 in the run. Zero before the first.
  std::uint64_t step_of(std::size_t replica) const { return replicas_[replica].step; }
  /// Ends the segment after a step on which all replicas agree. Free workers finish the batches that they have claimed.
  void request_stop() const { shared_.stop_requested = true; }
  Scored scored(std::size_t round) const;
  Histogram progressive() const;
  /// Of the last segment, once. The run must be profiled.
  std::vector<ReplicaProfile> take_times() const;

 private:
  struct Shared {
    std::atomic<bool> stop_requested = false;
    std::atomic<std::uint64_t> last_step = UINT64_MAX;
    std::atomic<double> first_step_at = 0;
  };

  struct alignas(kCacheLine) ReplicaStats {
    std::atomic<std::uint64_t> step = 0;
    std::atomic<std::uint64_t> steps = 0;
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<double> loss = 0;
  };

  void take_steps(const Replica& replica, const Segment& segment) const;
  /// Returns whether it is the segment's last.
  bool take_step(const Replica& replica, const Slice& slice, const StepInfo& info) const;
  bool is_last(std::size_t replica, const StepInfo& info, double loss) const;
  Range rows_of(std::size_t round) const;
  double sum_over_replicas(std::size_t replica, double value) const;

  const ReplicaGroup& group_;
  OwnRows train_rows_;
  const RowStore& valid_rows_;
  LoopOptions options_;
  bool weighs_scores_;
  Shared& shared_;
  std::span<ReplicaStats> replicas_;
  std::span<Histogram> histograms_;   ///< For each replica, if the run is progressive.
  std::span<Stopwatch> stopwatches_;  ///< The same, if it is profiled.
  Outputs outputs_;
  StepHook after_step_;
  AllGather gather_;
  Mailboxes worker_states_;
  Mailboxes traces_;
  std::optional<BatchPool> pool_;
};

}  // namespace shoal
