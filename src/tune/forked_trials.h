#pragma once

#include "base/process.h"
#include "tune/search.h"
#include "tune/trial_queue.h"

namespace shoal {

/// The functions that carry out the trials of a search. `prepare` runs in this process, and `run` in a fork of it for
/// each trial.
struct TrialWork {
  /// Takes a record and its index in the trial's history, and returns whether the trial is to stop.
  using Listener = std::function<bool(std::size_t index, const Json& record)>;

  std::function<TrialNeeds(std::size_t trial)> needs;
  /// Gets a trial's data ready. Returns why the trial cannot start, or an empty string.
  std::function<std::string(std::size_t trial)> prepare;
  /// Runs a trial, and returns an outcome for `Search::end`.
  std::function<Json(const TrialShare&, const Listener&)> run;
  std::size_t gpus = 0;  ///< The trials that use GPUs share so many.
  std::optional<ForkHooks> hooks;
};

/// Runs the unfinished trials side by side, within `cpus`. A trial whose process stands still for `timeout` has failed.
void run_forked(Search& search, const TrialWork& work, std::size_t cpus, double timeout, const Context& context);

}  // namespace shoal
