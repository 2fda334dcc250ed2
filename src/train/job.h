#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "comm/all_gather.h"
#include "train/batches.h"
#include "train/profile.h"
#include "train/trainee.h"

namespace shoal {

/// This host's work in a run, divided among the lanes of its group. Lanes call `train` and `score`. The supervisor
/// calls the rest, and they meet in shared memory. The object must not move.
class Job {
 public:
  /// Runs in each worker after each of its steps, with the batch's mean loss. True ends the run after that step.
  using StepHook = std::function<bool(int rank, const StepInfo& info, double loss)>;

  /// What a lane keeps from one order to the next.
  struct Lane {
    std::size_t number;
    std::unique_ptr<Learner> learner;
    std::unique_ptr<Client> lenders;
    Scale scale;
  };

  /// With `free`, workers claim whole batches, and reach the other hosts by it. Without `weighs_scores`, progressive
  /// validation counts each row once, as it did in the first revision.
  Job(const Group& group, const OwnRows& train_rows, const RowStore& valid_rows, const LoopOptions& options,
      StepHook after_step = {}, const Access* free = nullptr, bool weighs_scores = true);

  Lane make_lane(std::size_t number, Trainee& trainee) const;
  /// A lane's share of `segment`.
  void train(const Lane& lane, const Segment& segment) const;
  /// A lane's share of a round of the validation rows.
  void score(const Lane& lane, std::size_t round) const;

  void remember(const Lane& lane) const { memories_.write(lane.number, lane.learner->remember()); }

  /// What each lane remembered last.
  std::vector<std::string> memories() const;
  /// Call it before each segment.
  void begin(const Segment& segment) const;
  /// This host's part. Exact when the lanes rest, and close while they work.
  Tally tally() const;
  /// The step that a lane is at, counted from 1 in the run. Zero before the first.
  std::uint64_t step_of(std::size_t lane) const { return lanes_[lane].step; }
  /// Ends the segment after a step on which all lanes agree. Free workers finish the batches that they have claimed.
  void request_stop() const { shared_.stop_requested = true; }
  Scored scored(std::size_t round) const;
  Histogram progressive() const;
  /// Of the last segment, once. The run must be profiled.
  std::vector<LaneTime> take_times() const;

 private:
  struct Shared {
    std::atomic<bool> stop_requested = false;
    std::atomic<std::uint64_t> last_step = UINT64_MAX;
    std::atomic<double> first_step_at = 0;
  };

  struct alignas(kCacheLine) LaneTally {
    std::atomic<std::uint64_t> step = 0;
    std::atomic<std::uint64_t> steps = 0;
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<double> loss = 0;
  };

  void take_steps(const Lane& lane, const Segment& segment) const;
  /// Returns whether it is the segment's last.
  bool take_step(const Lane& lane, const Slice& slice, const StepInfo& info) const;
  bool is_last(std::size_t lane, const StepInfo& info, double loss) const;
  Range rows_of(std::size_t round) const;
  double sum_over_lanes(std::size_t lane, double value) const;

  const Group& group_;
  OwnRows train_rows_;
  const RowStore& valid_rows_;
  LoopOptions options_;
  bool weighs_scores_;
  Shared& shared_;
  std::span<LaneTally> lanes_;
  std::span<Histogram> histograms_;   ///< For each lane, if the run is progressive.
  std::span<Stopwatch> stopwatches_;  ///< The same, if it is profiled.
  Outputs outputs_;
  StepHook after_step_;
  AllGather gather_;
  Mailboxes memories_;
  Mailboxes traces_;
  std::optional<BatchPool> pool_;
};

}  // namespace shoal
