#include "tune/trial_queue.h"

#include <algorithm>

namespace shoal {

TrialQueue::TrialQueue(const std::map<std::size_t, TrialNeeds>& needs, std::size_t least_cpus) {
  std::map<std::string, std::size_t> first_with;
  for (const auto& [trial, own] : needs) {
    first_with.try_emplace(own.data, trial);
    // A trial with a wrong count must still start, so that it can fail with its own message.
    const auto workers = static_cast<std::size_t>(std::max(own.workers, 1));
    const std::size_t cpus =
        own.threads ? workers * static_cast<std::size_t>(std::max(*own.threads, 1)) : std::max(workers, least_cpus);
    waiting_.push_back({trial, cpus, {0, own.uses_gpus ? workers : 0}});
  }
  std::ranges::stable_sort(waiting_, {}, [&](const TrialShare& each) { return first_with[needs.at(each.trial).data]; });
}

std::optional<TrialShare> TrialQueue::admit(std::size_t cpus, std::size_t gpus, std::size_t most_trials) {
  if (waiting_.empty() || running_.size() >= most_trials) return std::nullopt;
  TrialShare next = waiting_.front();
  const auto overlaps = [&](const auto& other) {
    return other.second.gpus.begin < next.gpus.end && next.gpus.begin < other.second.gpus.end;
  };
  while (std::ranges::any_of(running_, overlaps)) next.gpus = {next.gpus.begin + 1, next.gpus.end + 1};
  std::size_t used = next.cpus;
  for (const auto& [trial, share] : running_) used += share.cpus;
  if (!running_.empty() && (used > cpus || next.gpus.end > gpus)) return std::nullopt;
  waiting_.pop_front();
  return running_[next.trial] = next;
}

}  // namespace shoal
