#pragma once

#include "base/process.h"
#include "base/range.h"
#include "tune/search.h"

namespace shoal {

/// The functions that carry out the trials of a search. `prepare` runs in this process, and `run` in a fork of it for
/// each trial.
struct TrialWork {
  /// Takes a record and its index in the trial's history, and returns whether the trial is to stop.
  using Listener = std::function<bool(std::size_t index, const Json& record)>;

  /// The data and the CPUs that one trial needs.
  struct Needs {
    /// A key that is the same for trials that can share what `prepare` has made. They run one after another.
    std::string data;
    std::size_t workers = 1;
    std::optional<std::size_t> threads;
    bool uses_gpus = false;  ///< Whether each worker needs a GPU.
  };

  /// What a trial has to itself while it runs.
  struct Share {
    std::size_t cpus = 0;
    Range gpus{};
  };

  std::function<Needs(std::size_t trial)> needs;
  /// Gets a trial's data ready. Returns why the trial cannot start, or an empty string.
  std::function<std::string(std::size_t trial)> prepare;
  /// Runs a trial, and returns an outcome for `Search::end`.
  std::function<Json(std::size_t trial, const Share&, const Listener&)> run;
  std::size_t gpus = 0;  ///< The trials that use GPUs share so many.
  std::optional<ForkHooks> hooks;
};

/// Runs the unfinished trials side by side, within `cpus`. A trial whose process stands still for `timeout` has failed.
void run_forked(Search& search, const TrialWork& work, std::size_t cpus, double timeout, const Context& context);

}  // namespace shoal
