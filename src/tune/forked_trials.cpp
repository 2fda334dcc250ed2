#include "tune/forked_trials.h"

#include <fmt/format.h>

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
  ForkedTrial(const TrialShare& own, const TrialWork& work, EventCount& wakeup)
      : share(own), wakeup_(wakeup), process_([&] { run_in_child(work); }, work.hooks) {}

  /// Answers the trial's message, if there is one. Returns the trial's outcome if it has ended.
  std::optional<Json> serve(Search& search, double timeout) {
    const std::optional<std::string> ending = process_.ending();
    if (shared_.asked != shared_.answered.value()) {
      Json message = Json::parse(box_.read(0));
      if (!message.contains("index")) return message;
      shared_.stops = search.add_record(share.trial, message["index"], message["record"]);
      shared_.answered.notify();
    }
    if (ending) return Json{{"error", fmt::format("its process (pid {}) {}.", process_.pid(), *ending)}};
    if (watchdog_.observe(shared_.heartbeats) <= timeout) return std::nullopt;
    return Json{{"error", fmt::format("its process (pid {}) stood still for {} s.", process_.pid(), timeout)}};
  }

  TrialShare share;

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
    ask(work.run(share, [this](std::size_t index, const Json& record) {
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

}  // namespace

void run_forked(Search& search, const TrialWork& work, std::size_t cpus, double timeout, const Context& context) {
  const std::size_t concurrency = std::min(search.concurrency_for(cpus), work.gpus > 0 ? work.gpus : SIZE_MAX);
  std::map<std::size_t, TrialNeeds> needs;
  for (const std::size_t trial : search.unfinished()) needs[trial] = work.needs(trial);
  TrialQueue queue(needs, cpus / concurrency);
  const auto end = [&](std::size_t trial, const Json& outcome) {
    queue.release(trial);
    search.end(trial, outcome, context);
  };
  Arena arena;
  auto& wakeup = arena.make<EventCount>();
  std::list<ForkedTrial> running;
  while (!queue.is_done()) {
    throw_if_cancelled(context);
    if (const std::optional<TrialShare> next = queue.admit(cpus, work.gpus, concurrency)) {
      const std::string fault = work.prepare(next->trial);
      search.begin(next->trial);
      if (fault.empty()) {
        running.emplace_back(*next, work, wakeup);
      } else {
        end(next->trial, {{"error", fault}});
      }
      continue;
    }
    const std::uint32_t seen = wakeup.value();
    const std::size_t ended = running.remove_if([&](ForkedTrial& trial) {
      const std::optional<Json> outcome = trial.serve(search, timeout);
      if (outcome) end(trial.share.trial, *outcome);
      return outcome.has_value();
    });
    if (ended == 0) wakeup.wait(seen, ReplicaGroup::kPollSeconds);
  }
}

}  // namespace shoal
