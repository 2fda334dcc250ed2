#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "shoal/options.h"
#include "train/team.h"
#include "train/trainee.h"

namespace shoal {

/// The work of a run, divided among the lanes of a group. Lanes call `train` and `score`. The supervisor calls
/// the rest, and they meet in shared memory.
class Job {
 public:
  /// Runs in each worker after each step, with the batch's mean loss. True ends the run after that step.
  using StepHook = std::function<bool(std::size_t worker, const StepInfo& info, double loss)>;

  Job(const Group& group, const Rows& train_rows, const Rows& valid_rows, const LoopOptions& options,
      StepHook after_step = {});

  /// A lane's share of every batch of `segment`.
  void train(std::size_t lane, Learner& learner, const Segment& segment) const;
  /// A lane's share of the validation rows.
  void score(std::size_t lane, Learner& learner) const;

  /// Call it before each segment.
  void reset_tally() const;
  /// Exact when the lanes rest, and close while they work.
  Tally tally() const;
  /// The step that a lane is at, counted from 1 in the run. Zero before the first.
  std::uint64_t step_of(std::size_t lane) const { return lanes_[lane].step; }
  /// Ends the segment after a step on which all lanes agree.
  void request_stop() const { shared_.stop_requested = true; }
  kernels::ConstMatrix outputs() const { return outputs_.all(); }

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
    double step_loss = 0;
  };

  void propose_last_step(std::uint64_t step) const;
  void run_hook(std::size_t lane, const StepInfo& info, double loss) const;

  const Group& group_;
  const Rows& train_rows_;
  const Rows& valid_rows_;
  LoopOptions options_;
  Shared& shared_;
  std::span<LaneTally> lanes_;
  Outputs outputs_;
  StepHook after_step_;
};

}  // namespace shoal
