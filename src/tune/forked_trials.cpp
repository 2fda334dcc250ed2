#include "tune/forked_trials.h"

#include <fmt/format.h>

#include <deque>
#include <list>
#include <thread>

#include "base/report.h"
#include "cluster/watchdog.h"
#include "comm/mailboxes.h"

namespace shoal {
namespace {

/// Runs one trial of a search in a forked process. The process sends one message at a time, and waits for the answer.
class ForkedTrial {
 public:
  ForkedTrial(std::size_t trial, TrialWork::Share own, const TrialWork& work, EventCount& wakeup)
      : number(trial), share(own), wakeup_(wakeup), process_([&] { run_in_child(work); }, work.hooks) {}

  /// Answers the trial's message, if there is one. Returns the trial's outcome if it has ended.
  std::optional<Json> serve(Search& search, double timeout) {
    const std::optional<std::string> ending = process_.ending();
    if (shared_.asked != shared_.answered.value()) {
      Json message = Json::parse(box_.read(0));
      if (!message.contains("index")) return message;
      shared_.stops = search.add_record(number, message["index"], message["record"]);
      shared_.answered.notify();
    }
    if (ending) return Json{{"error", fmt::format("its process (pid {}) {}.", process_.pid(), *ending)}};
    if (watchdog_.observe(shared_.heartbeats) <= timeout) return std::nullopt;
    return Json{{"error", fmt::format("its process (pid {}) stood still for {} s.", process_.pid(), timeout)}};
  }

  std::size_t number;
  TrialWork::Share share;

 private:
  /// The shared memory in which a trial's process shows that it is alive, and gets its answers.
  struct Shared {
    std::atomic<std::uint64_t> heartbeats = 0;
    std::atomic<std::uint32_t> asked = 0;
    EventCount answered;
    std::atomic<bool> stops = false;
  };

  void run_in_child(const TrialWork& work) {
    std::thread([this] {
      for (;; ++shared_.heartbeats) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }).detach();
    ask(work.run(number, share, [this](std::size_t index, const Json& record) {
      return ask({{"index", index}, {"record", record}});
    }));
  }

  /// Sends a message to the parent, and returns whether to stop. If the parent dies meanwhile, this process dies with
  /// it.
  bool ask(const Json& message) {
    const std::uint32_t answers = shared_.answered.value();
    box_.write(0, to_text(message));
    ++shared_.asked;
    wakeup_.notify();
    while (shared_.answered.value() == answers) shared_.answered.wait(answers, 1);
    return shared_.stops;
  }

  EventCount& wakeup_;
  std::shared_ptr<const ReplicaGroup> group_ = ReplicaGroup::make(1, 1, false);
  Mailboxes box_{*group_};
  Shared& shared_ = group_->arena().make<Shared>();
  Watchdog watchdog_;
  ChildProcess process_;
};

/// A trial that has yet to start, and the CPUs and GPUs that it will take.
struct QueuedTrial {
  std::size_t trial;
  std::size_t cpus;
  std::size_t gpus;
  std::size_t data;  ///< The first trial that has the same data.
};

std::deque<QueuedTrial> queue_trials(const Search& search, const TrialWork& work, std::size_t share) {
  std::deque<QueuedTrial> queue;
  std::map<std::string, std::size_t> first_with;
  for (const std::size_t trial : search.unfinished()) {
    const auto [data, workers, threads, uses_gpus] = work.needs(trial);
    queue.push_back({trial, threads ? workers * *threads : std::max(workers, share), uses_gpus ? workers : 0,
                     first_with.try_emplace(data, trial).first->second});
  }
  std::ranges::stable_sort(queue, {}, &QueuedTrial::data);
  return queue;
}

/// Returns the first run of so many GPUs that no running trial has. It may end beyond the last GPU.
Range free_gpus(const std::list<ForkedTrial>& running, std::size_t count) {
  Range gpus{0, count};
  const auto overlaps = [&](const ForkedTrial& trial) {
    return trial.share.gpus.begin < gpus.end && gpus.begin < trial.share.gpus.end;
  };
  while (std::ranges::any_of(running, overlaps)) gpus = {gpus.begin + 1, gpus.end + 1};
  return gpus;
}

}  // namespace

void run_forked(Search& search, const TrialWork& work, std::size_t cpus, double timeout, const Context& context) {
  const std::size_t concurrency = std::min(search.concurrency_for(cpus), work.gpus > 0 ? work.gpus : SIZE_MAX);
  std::deque<QueuedTrial> queue = queue_trials(search, work, cpus / concurrency);
  Arena arena;
  auto& wakeup = arena.make<EventCount>();
  std::list<ForkedTrial> running;
  std::size_t used = 0;
  while (!queue.empty() || !running.empty()) {
    throw_if_cancelled(context);
    const Range gpus = free_gpus(running, queue.empty() ? 0 : queue[0].gpus);
    if (!queue.empty() && running.size() < concurrency &&
        (running.empty() || (used + queue[0].cpus <= cpus && gpus.end <= work.gpus))) {
      const QueuedTrial next = queue[0];
      queue.pop_front();
      const std::string fault = work.prepare(next.trial);
      search.begin(next.trial);
      if (!fault.empty()) search.end(next.trial, {{"error", fault}}, context);
      if (fault.empty())
        used += running.emplace_back(next.trial, TrialWork::Share{next.cpus, gpus}, work, wakeup).share.cpus;
      continue;
    }
    const std::uint32_t seen = wakeup.value();
    const std::size_t ended = running.remove_if([&](ForkedTrial& trial) {
      const std::optional<Json> outcome = trial.serve(search, timeout);
      if (outcome) search.end(trial.number, *outcome, context), used -= trial.share.cpus;
      return outcome.has_value();
    });
    if (ended == 0) wakeup.wait(seen, ReplicaGroup::kPollSeconds);
  }
}

}  // namespace shoal
