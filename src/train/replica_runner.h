#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "comm/all_gather.h"
#include "train/batch_pool.h"
#include "train/profile.h"
#include "train/trainable.h"

namespace shoal {

/// Runs each replica's share of the training steps and validation rows on this host, and collects the results.
///
/// Replicas call `train`, `score` and `store_worker_state`. The supervisor calls the rest, and they meet in shared
/// memory. The object must not move.
class ReplicaRunner {
 public:
  /// Runs in each worker after each of its steps, with the batch's mean loss. True ends the run after that step.
  using StepHook = std::function<bool(int rank, const StepInfo& info, double loss)>;

  /// What one replica keeps from one command to the next: its learner, and its client for other hosts' batches.
  struct Replica {
    std::size_t number;
    std::unique_ptr<Learner> learner;
    std::unique_ptr<Client> batch_servers;
    Heads heads;
  };

  /// `async_access` is set for fully asynchronous training, in which workers claim whole batches, also from other
  /// hosts. Without `weighs_scores`, progressive validation counts each row once, as it did in the first revision.
  /// The model gives so many `outputs` for a row.
  ReplicaRunner(const ReplicaGroup& group, const LocalRows& train_rows, const RowStore& valid_rows,
                const LoopOptions& options, StepHook after_step = {}, const NetworkAccess* async_access = nullptr,
                bool weighs_scores = true, std::size_t outputs = 1);

  Replica make_replica(std::size_t number, Trainable& trainable) const;
  /// Takes a replica's share of `segment`.
  void train(const Replica& replica, const Segment& segment) const;
  /// Scores a replica's share of a round of the validation rows.
  void score(const Replica& replica, std::size_t round) const;

  void store_worker_state(const Replica& replica) const {
    worker_states_.write(replica.number, replica.learner->worker_state());
  }

  /// Returns what each replica last stored with `store_worker_state`.
  std::vector<std::string> worker_states() const;
  /// Resets the counts. Call it before each segment.
  void begin(const Segment& segment) const;
  /// Returns this host's part of the segment. It is exact when the replicas are idle, and close while they work.
  SegmentStats stats() const;
  /// Returns the step that a replica is at, counted from 1 in the run, or 0 before the first.
  std::uint64_t step_of(std::size_t replica) const { return replicas_[replica].step; }
  /// Ends the segment after a step on which all replicas agree. Fully asynchronous workers finish the batches that they
  /// have claimed.
  void request_stop() const { shared_.stop_requested = true; }
  Scored scored(std::size_t round) const;
  std::vector<Histogram> progressive() const;
  /// Returns each replica's profile of the last segment, once. The run must be profiled.
  std::vector<ReplicaProfile> take_times() const;

 private:
  /// The shared memory in which the replicas agree on the step at which to stop.
  struct Shared {
    std::atomic<bool> stop_requested = false;
    std::atomic<std::uint64_t> last_step = UINT64_MAX;
    std::atomic<double> first_step_at = 0;
  };

  /// What one replica has done of the present segment, in shared memory.
  struct alignas(kCacheLine) ReplicaStats {
    std::atomic<std::uint64_t> step = 0;
    std::atomic<std::uint64_t> steps = 0;
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<double> loss = 0;
  };

  std::unique_ptr<Batches> batches_of(const Replica& replica, const Segment& segment) const;
  void take_steps(const Replica& replica, const Segment& segment) const;
  /// Takes one step, and returns whether it is the segment's last.
  bool take_step(const Replica& replica, const BatchSlice& slice, const StepInfo& info) const;
  static void add_loss(ReplicaStats& stats, double loss);
  /// Waits for the steps that a device still has under way, and returns the sum of their losses.
  double finish_steps(const Replica& replica) const;
  bool is_last(std::size_t replica, const StepInfo& info, double loss) const;
  Range rows_of(std::size_t round) const;
  double sum_over_replicas(std::size_t replica, double value) const;

  const ReplicaGroup& group_;
  LocalRows train_rows_;
  const RowStore& valid_rows_;
  LoopOptions options_;
  bool weighs_scores_;
  Shared& shared_;
  std::span<ReplicaStats> replicas_;
  std::span<Histogram> histograms_;   ///< [replicas, labels], if the run is progressive.
  std::span<Stopwatch> stopwatches_;  ///< One for each replica, if the run is profiled.
  Outputs outputs_;
  StepHook after_step_;
  AllGather gather_;
  Mailboxes worker_states_;
  Mailboxes traces_;
  std::optional<BatchPool> pool_;
};

}  // namespace shoal
