#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "base/range.h"

namespace shoal {

/// The data, the CPUs and the GPUs that one trial needs.
struct TrialNeeds {
  /// A key that is the same for trials that can share their prepared data.
  std::string data;
  int workers = 1;
  std::optional<int> threads;
  bool uses_gpus = false;  ///< Whether each worker needs a GPU.
};

/// What a trial has to itself while it runs.
struct TrialShare {
  std::size_t trial = 0;
  std::size_t cpus = 0;
  Range gpus{};
};

/// Decides when each trial of a search may start, and on which GPUs. Trials with the same data follow each other.
class TrialQueue {
 public:
  /// `needs` is by the trials' numbers. One that names no threads gets a CPU for each worker, and at least
  /// `least_cpus`.
  explicit TrialQueue(const std::map<std::size_t, TrialNeeds>& needs, std::size_t least_cpus = 1);

  bool is_done() const { return waiting_.empty() && running_.empty(); }
  /// Takes the next trial if it fits beside those that run, or if none runs. `cpus` and `gpus` count all that there
  /// are.
  std::optional<TrialShare> admit(std::size_t cpus, std::size_t gpus, std::size_t most_trials);
  /// Frees the share of a trial that has ended.
  void release(std::size_t trial) { running_.erase(trial); }

 private:
  std::deque<TrialShare> waiting_;
  std::map<std::size_t, TrialShare> running_;
};

}  // namespace shoal
