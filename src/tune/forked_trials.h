#pragma once

#include "base/process.h"
#include "tune/search.h"

namespace shoal {

/// What the trials of a search do. `prepare` runs in this process, and `run` in a fork of it for each trial.
struct TrialWork {
  /// Takes a record and its place in the history. Returns whether to stop.
  using Listener = std::function<bool(std::size_t index, const Json& record)>;

  struct Needs {
    std::string data;  ///< The same for trials that can share what `prepare` has made. They run one after another.
    std::size_t workers = 1;
    std::optional<std::size_t> threads;
  };

  std::function<Needs(std::size_t trial)> needs;
  /// Returns why the trial cannot start, or nothing.
  std::function<std::string(std::size_t trial)> prepare;
  /// On so many cores. Returns an outcome for `Search::end`.
  std::function<Json(std::size_t trial, std::size_t cores, const Listener&)> run;
  std::optional<ForkHooks> hooks;
};

/// Runs the unfinished trials side by side, within `cpus`. One whose process stands still for `timeout` has failed.
void run_forked(Search& search, const TrialWork& work, std::size_t cpus, double timeout, const Context& context);

}  // namespace shoal
