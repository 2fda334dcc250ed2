#include "cluster/local_executor.h"

#include <fmt/format.h>

#include <array>
#include <numeric>
#include <utility>

#include "base/memory.h"
#include "base/messages.h"
#include "base/parallel.h"
#include "base/report.h"
#include "base/wire.h"
#include "cluster/interpreter_state.h"
#include "comm/lost.h"

namespace shoal {
namespace {

constexpr std::size_t kNoMember = SIZE_MAX;
constexpr std::size_t kLongestFailure = 1023;

Message with_timeout_advice(const std::string& text) {
  return format_message("{} If it is only slow, raise {--timeout}.", text);
}

}  // namespace

/// The shared memory through which the supervisor gives commands to the replicas, and learns that they are done.
struct LocalExecutor::Control {
  EventCount commands;  ///< Counts the commands, and also wakes the replicas when the group is aborted.
  Command command = Command::kTrain;
  Segment segment;
  std::size_t round = 0;

  EventCount reports;  ///< Wakes the supervisor.
  std::atomic<std::size_t> busy = 0;
  std::atomic<std::size_t> first_failed = kNoMember;
};

/// The state of one replica or service in shared memory: whether it is busy, and its error if it failed.
struct alignas(kCacheLine) LocalExecutor::Member {
  std::atomic<bool> busy = true;
  std::atomic<std::uint64_t> heartbeats = 0;  ///< The heartbeats of a service.
  bool diverged = false;
  bool exhausted_resources = false;
  alignas(std::uint64_t) std::array<char, 4 * kLongestFailure> message{};  ///< As `Writer::put_message` gives it.
};

LocalExecutor::LocalExecutor(const ReplicaGroup& group, const ReplicaRunner& runner, Trainable& trainable,
                             double timeout, const Context& context, const std::optional<InterpreterHooks>& interpreter)
    : group_(group),
      runner_(runner),
      trainable_(trainable),
      timeout_(timeout),
      context_(context),
      control_(group.arena().make<Control>()),
      members_(group.arena().make_array<Member>(group.replicas() + group.services().size())),
      watchdogs_(members_.size()) {
  errors_.resize(members_.size());
  try {
    start(interpreter);
    group.on_supervise([this] { check(); });
    supervise({});
  } catch (...) {
    stop();
    throw;
  }
}

LocalExecutor::~LocalExecutor() { stop(); }

const Service* LocalExecutor::service_of(std::size_t member) const {
  return member < group_.replicas() ? nullptr : &group_.services()[member - group_.replicas()];
}

std::vector<std::size_t> LocalExecutor::members_of_worker(std::size_t worker) const {
  std::vector<std::size_t> members(group_.threads());
  std::iota(members.begin(), members.end(), worker * group_.threads());
  for (std::size_t member = group_.replicas(); member < members_.size(); ++member) {
    const Service& service = *service_of(member);
    if (service.place == Service::Place::kWorker && service.worker == worker) members.push_back(member);
  }
  return members;
}

void LocalExecutor::start(const std::optional<InterpreterHooks>& interpreter) {
  control_.busy = group_.replicas();
  // All forks come before the threads, whose locks a child could inherit taken.
  std::vector<std::size_t> in_this_process;
  const std::optional<ForkHooks> engine_hooks = interpreter ? std::optional(interpreter->engine_hooks) : std::nullopt;
  const bool runs_users_code = interpreter && interpreter->hooks;
  for (std::size_t member = group_.replicas(); member < members_.size(); ++member) {
    const Service::Place place = service_of(member)->place;
    if (place == Service::Place::kOwnProcess)
      fork(
          member, [&] { run_member(member); }, engine_hooks);
    if (place == Service::Place::kSupervisor) in_this_process.push_back(member);
  }
  const std::size_t workers = group_.replicas() / group_.threads();
  for (std::size_t worker = 0; worker < workers; ++worker) {
    const std::vector<std::size_t> members = members_of_worker(worker);
    if (runs_users_code ? interpreter->keeps_first_worker && worker == 0 : workers == 1 && !trainable_.needs_forks()) {
      in_this_process.insert(in_this_process.end(), members.begin(), members.end());
    } else {
      const auto body = [&] { run_on_threads(members.size(), [&](std::size_t i) { run_member(members[i]); }); };
      fork(members[0], body, runs_users_code ? interpreter->hooks : engine_hooks);
    }
  }
  for (const std::size_t member : in_this_process) threads_.emplace_back([this, member] { run_member(member); });
}

void LocalExecutor::fork(std::size_t member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  try {
    children_.emplace_back(member, body, hooks);
  } catch (const ForkFailed& error) {
    throw ResourcesExhausted(group_.rank_of(member < group_.replicas() ? member : 0), error.what(), 0);
  }
}

void LocalExecutor::stop() {
  group_.on_supervise({});
  group_.abort();
  if (Mesh* mesh = group_.mesh()) mesh->abort();
  control_.commands.notify();
  threads_.clear();
  children_.clear();
}

void LocalExecutor::run_member(std::size_t member) noexcept {
  Member& state = members_[member];
  const auto fail = [&](bool diverged, const Message& message) {
    errors_[member] = std::current_exception();
    state.diverged = diverged;
    const std::string text = message.text();
    Writer encoded;
    encoded.put_message(text.size() <= kLongestFailure ? message : Message(text.substr(0, kLongestFailure)));
    encoded.bytes().copy(state.message.data(), state.message.size());
    std::size_t no_member = kNoMember;
    control_.first_failed.compare_exchange_strong(no_member, member);
    group_.abort();
    control_.reports.notify();
  };
  try {
    catching_exhaustion(0, [&] {
      if (member < group_.replicas()) return serve_commands(member);
      service_of(member)->run([&] {
        if (group_.aborted()) throw Aborted();
        ++state.heartbeats;
      });
    });
  } catch (const Aborted&) {
    // The run is over, or another member has recorded why it cannot go on.
  } catch (const DivergedError& error) {
    fail(true, error.message());
  } catch (const ResourcesExhausted& error) {
    state.exhausted_resources = true;
    fail(false, error.message());
  } catch (const Error& error) {
    fail(false, error.message());
  } catch (const std::bad_alloc&) {
    fail(false, out_of_memory());
  } catch (const std::exception& error) {
    fail(false, error.what());
  }
  interpreter_state.reset();
}

void LocalExecutor::serve_commands(std::size_t replica) {
  const ReplicaRunner::Replica own = runner_.make_replica(replica, trainable_);
  for (std::uint32_t served = 0;; ++served) {
    members_[replica].busy = false;
    if (--control_.busy == 0) control_.reports.notify();
    while (control_.commands.value() == served && !group_.aborted()) control_.commands.wait(served, 1);
    group_.heartbeat(replica);
    if (control_.command == Command::kTrain) {
      runner_.train(own, control_.segment);
    } else if (control_.command == Command::kScore) {
      runner_.score(own, control_.round);
    } else {
      runner_.store_worker_state(own);
    }
  }
}

SegmentStats LocalExecutor::train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) {
  runner_.begin(segment);
  control_.segment = segment;
  dispatch(Command::kTrain);
  supervise([&] {
    if (on_progress(runner_.stats())) runner_.request_stop();
  });
  return runner_.stats();
}

Scored LocalExecutor::score_round(std::size_t round) {
  control_.round = round;
  dispatch(Command::kScore);
  supervise({});
  return runner_.scored(round);
}

ValidationResult LocalExecutor::validate(const ValidationRequest& request) {
  return validate(request, [&](const auto& use) {
    for (std::size_t round = 0;; ++round) {
      const Scored scored = score_round(round);
      use(scored);
      if (!scored.has_more) return;
    }
  });
}

std::vector<std::string> LocalExecutor::worker_state(std::uint64_t /*steps_taken*/) {
  if (trainable_.must_synchronize()) train({}, [](const SegmentStats& /*so_far*/) { return false; });
  if (!trainable_.has_worker_state()) return {};
  dispatch(Command::kWorkerState);
  supervise({});
  return runner_.worker_states();
}

void LocalExecutor::dispatch(Command command) {
  control_.command = command;
  control_.busy = group_.replicas();
  for (Member& replica : members_.first(group_.replicas())) replica.busy = true;
  control_.commands.notify();
}

void LocalExecutor::supervise(const std::function<void()>& poll) {
  while (true) {
    const std::uint32_t seen = control_.reports.value();
    check();
    if (control_.busy == 0) return;
    if (poll) poll();
    control_.reports.wait(seen, ReplicaGroup::kPollSeconds);
  }
}

void LocalExecutor::check() {
  throw_if_failed();
  throw_if_cancelled(context_);
  throw_if_stalled();
}

void LocalExecutor::throw_if_failed() {
  // A process records its error before it exits, so an exit is looked for first and reported last.
  const auto ended =
      std::find_if(children_.begin(), children_.end(), [](Child& child) { return child.process.ending(); });
  if (const std::size_t member = control_.first_failed; member != kNoMember) {
    const Service* service = service_of(member);
    if (service != nullptr && service->place == Service::Place::kSupervisor) std::rethrow_exception(errors_[member]);
    const Message message = Reader({members_[member].message.data(), members_[member].message.size()}).message();
    if (members_[member].exhausted_resources) throw ResourcesExhausted(group_.rank_of(0), message, 0);
    if (members_[member].diverged) throw DivergedError(message);
    throw_for_member(member, "failed: " + message, false);
  }
  if (ended != children_.end()) throw_for_member(ended->member, *ended->process.ending() + ".");
}

void LocalExecutor::throw_if_stalled() {
  // A member that is idle is given a count that always changes.
  const std::uint64_t moving = ~++checks_;
  const double stalled = stall_.observe(control_.busy > 0 ? group_.progress_count() : moving);
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const Service* service = service_of(member);
    const bool watched =
        service != nullptr ? service->place != Service::Place::kSupervisor : members_[member].busy.load();
    const std::uint64_t signs = service != nullptr ? members_[member].heartbeats.load() : group_.liveness_count(member);
    if (watchdogs_[member].observe(watched ? signs : moving) > timeout_)
      throw_for_member(member, with_timeout_advice(fmt::format("made no progress for {} s.", timeout_)));
  }

  // All replicas wait for something. If that is a worker on another host, its own supervisor gets the time to name it.
  constexpr double kGraceSeconds = 2;
  if (stalled <= timeout_ + kGraceSeconds) return;
  for (std::size_t replica = 0; replica < group_.replicas(); ++replica) {
    if (members_[replica].busy && group_.awaited_by(replica) != nullptr)
      throw_for_member(
          replica, with_timeout_advice(fmt::format("has waited {} s for {}.", timeout_, group_.awaited_by(replica))));
  }
  const Mesh* mesh = group_.mesh();
  const std::string awaited =
      mesh != nullptr ? fmt::format("rank {}", group_.hosts().leader_of(mesh->awaited_host())) : "the other workers";
  throw_for_member(0, with_timeout_advice(fmt::format("has waited {} s for {}.", timeout_, awaited)));
}

void LocalExecutor::throw_for_member(std::size_t member, const Message& what, bool is_lost) {
  const Service* service = service_of(member);
  const std::size_t replica = service != nullptr ? service->worker * group_.threads() : member;
  const bool has_own_process = service != nullptr && service->place == Service::Place::kOwnProcess;
  const std::size_t first_member = has_own_process ? member : group_.worker_of(replica) * group_.threads();
  const auto child =
      std::find_if(children_.begin(), children_.end(), [&](const Child& each) { return each.member == first_member; });
  const int rank = group_.rank_of(replica);
  const std::uint64_t step = runner_.step_of(replica);
  const Message message =
      format_message("{}, {}{} {}", step == 0 ? "before the first step" : fmt::format("at step {}", step),
                     has_own_process ? service->name : fmt::format("worker {}", rank),
                     child == children_.end() ? "" : fmt::format(" (pid {})", child->process.pid()), what);
  if (is_lost) throw WorkerLost(rank, message, step);
  throw WorkerError(rank, message);
}

}  // namespace shoal
