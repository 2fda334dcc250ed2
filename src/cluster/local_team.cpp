#include "cluster/local_team.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/clock.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

constexpr double kPollSeconds = 0.05;
constexpr std::size_t kNoLane = SIZE_MAX;

}  // namespace

struct LocalTeam::Control {
  EventCount orders;  ///< Also wakes the lanes when the group is aborted.
  Order order = Order::kTrain;
  Segment segment;

  EventCount reports;  ///< Wakes the supervisor.
  std::atomic<std::size_t> busy = 0;
  std::atomic<std::size_t> first_failed = kNoLane;
};

struct alignas(kCacheLine) LocalTeam::LaneState {
  std::atomic<bool> busy = true;
  bool diverged = false;
  std::array<char, 1024> message{};
};

LocalTeam::LocalTeam(const Group& group, const Job& job, Trainee& trainee, double timeout, const Context& context,
                     const std::optional<ForkHooks>& users_runtime)
    : group_(group),
      job_(job),
      trainee_(trainee),
      timeout_(timeout),
      context_(context),
      control_(group.arena().make<Control>()),
      lanes_(group.arena().make_array<LaneState>(group.lanes())) {
  try {
    start_workers(users_runtime);
    supervise({});
  } catch (...) {
    stop_workers();
    throw;
  }
}

LocalTeam::~LocalTeam() { stop_workers(); }

void LocalTeam::start_workers(const std::optional<ForkHooks>& users_runtime) {
  control_.busy = group_.lanes();
  const std::size_t threads = group_.threads();
  if (group_.lanes() == threads && !users_runtime) {
    for (std::size_t lane = 0; lane < threads; ++lane) threads_.emplace_back([this, lane] { serve(lane); });
    return;
  }
  for (std::size_t first = 0; first < group_.lanes(); first += threads) {
    processes_.emplace_back([&] { run_on_threads(threads, [&](std::size_t thread) { serve(first + thread); }); },
                            users_runtime);
  }
}

void LocalTeam::stop_workers() {
  group_.abort();
  control_.orders.notify();
  threads_.clear();
  processes_.clear();
}

void LocalTeam::serve(std::size_t lane) noexcept {
  try {
    const std::unique_ptr<Learner> learner = trainee_.make_learner(lane);
    for (std::uint32_t served = 0;; ++served) {
      lanes_[lane].busy = false;
      if (--control_.busy == 0) control_.reports.notify();
      while (control_.orders.value() == served) control_.orders.wait(served, 1);
      group_.beat(lane);
      if (control_.order == Order::kTrain) {
        job_.train(lane, *learner, control_.segment);
      } else {
        job_.score(lane, *learner);
      }
    }
  } catch (const Aborted&) {
    // The run is over, or another lane has recorded why it cannot go on.
  } catch (const DivergedError& error) {
    record_failure(lane, true, error.what());
  } catch (const std::bad_alloc&) {
    record_failure(lane, false, "out of memory.");
  } catch (const std::exception& error) {
    record_failure(lane, false, error.what());
  }
}

void LocalTeam::record_failure(std::size_t lane, bool diverged, std::string_view message) noexcept {
  LaneState& state = lanes_[lane];
  state.diverged = diverged;
  message.copy(state.message.data(), state.message.size() - 1);
  std::size_t none = kNoLane;
  control_.first_failed.compare_exchange_strong(none, lane);
  group_.abort();
  control_.reports.notify();
}

Tally LocalTeam::train(const Segment& segment, const std::function<bool(const Tally&)>& watch) {
  job_.reset_tally();
  control_.segment = segment;
  give(Order::kTrain);
  supervise([&] {
    if (watch(job_.tally())) job_.request_stop();
  });
  return job_.tally();
}

kernels::ConstMatrix LocalTeam::score() {
  give(Order::kScore);
  supervise({});
  return job_.outputs();
}

void LocalTeam::give(Order order) {
  control_.order = order;
  control_.busy = group_.lanes();
  for (LaneState& lane : lanes_) lane.busy = true;
  control_.orders.notify();
}

void LocalTeam::supervise(const std::function<void()>& poll) {
  std::uint64_t pulse = group_.pulse();
  double stalled = 0;
  while (true) {
    const std::uint32_t seen = control_.reports.value();
    throw_if_failed();
    throw_if_cancelled(context_);
    if (control_.busy == 0) return;
    if (poll) poll();
    if (stalled > timeout_) throw_stalled();

    const double start = now();
    control_.reports.wait(seen, kPollSeconds);
    // A run that was suspended as a whole, by Ctrl-Z or a laptop's lid, has not stalled.
    const double waited = std::min(now() - start, 2 * kPollSeconds);
    const std::uint64_t before = std::exchange(pulse, group_.pulse());
    stalled = pulse == before ? stalled + waited : 0;
  }
}

void LocalTeam::throw_if_failed() {
  // A worker records its error before it exits, so an exit is looked for first and reported last.
  std::optional<std::size_t> ended;
  for (std::size_t worker = 0; worker < processes_.size() && !ended; ++worker) {
    if (processes_[worker].ending()) ended = worker;
  }
  if (const std::size_t lane = control_.first_failed; lane != kNoLane) {
    if (lanes_[lane].diverged) throw DivergedError(lanes_[lane].message.data());
    throw_worker_error(lane, "failed", fmt::format(": {}", lanes_[lane].message.data()));
  }
  if (ended) throw_worker_error(*ended * group_.threads(), *processes_[*ended].ending(), ".");
}

void LocalTeam::throw_stalled() {
  const auto lead = [&](std::size_t lane) { return std::pair(!lanes_[lane].busy, group_.advance(lane)); };
  std::size_t last = 0;
  for (std::size_t lane = 1; lane < group_.lanes(); ++lane) {
    if (lead(lane) < lead(last)) last = lane;
  }
  throw_worker_error(last, fmt::format("made no progress for {} s", timeout_),
                     ". If it is only slow, raise --timeout.");
}

void LocalTeam::throw_worker_error(std::size_t lane, std::string_view what, std::string_view rest) {
  const std::size_t worker = group_.worker_of(lane);
  const std::string pid = processes_.empty() ? "" : fmt::format(" (pid {})", processes_[worker].pid());
  const std::uint64_t step = job_.step_of(lane);
  const std::string when = step == 0 ? "before the first step" : fmt::format("at step {}", step);
  throw WorkerError(static_cast<int>(worker), fmt::format("{}, worker {}{} {}{}", when, worker, pid, what, rest));
}

}  // namespace shoal
