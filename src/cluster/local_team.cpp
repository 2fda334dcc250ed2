#include "cluster/local_team.h"

#include <fmt/format.h>

#include <array>
#include <numeric>
#include <utility>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/report.h"
#include "comm/lost.h"

namespace shoal {
namespace {

constexpr std::size_t kNobody = SIZE_MAX;
constexpr std::string_view kAdvice = " If it is only slow, raise --timeout.";

}  // namespace

struct LocalTeam::Control {
  EventCount orders;  ///< Also wakes the lanes when the group is aborted.
  Order order = Order::kTrain;
  Segment segment;
  std::size_t round = 0;

  EventCount reports;  ///< Wakes the supervisor.
  std::atomic<std::size_t> busy = 0;
  std::atomic<std::size_t> first_failed = kNobody;
};

struct alignas(kCacheLine) LocalTeam::Member {
  std::atomic<bool> busy = true;
  std::atomic<std::uint64_t> beats = 0;  ///< Of a service.
  bool diverged = false;
  bool lacked_room = false;
  std::array<char, 1024> message{};
};

LocalTeam::LocalTeam(const Group& group, const Job& job, Trainee& trainee, double timeout, const Context& context,
                     const std::optional<UsersRuntime>& users_runtime)
    : group_(group),
      job_(job),
      trainee_(trainee),
      timeout_(timeout),
      context_(context),
      control_(group.arena().make<Control>()),
      members_(group.arena().make_array<Member>(group.lanes() + group.services().size())),
      silences_(members_.size()) {
  errors_.resize(members_.size());
  try {
    start(users_runtime);
    group.on_supervise([this] { check(); });
    supervise({});
  } catch (...) {
    stop();
    throw;
  }
}

LocalTeam::~LocalTeam() { stop(); }

const Service* LocalTeam::service_of(std::size_t member) const {
  return member < group_.lanes() ? nullptr : &group_.services()[member - group_.lanes()];
}

std::vector<std::size_t> LocalTeam::members_of_worker(std::size_t worker) const {
  std::vector<std::size_t> members(group_.threads());
  std::iota(members.begin(), members.end(), worker * group_.threads());
  for (std::size_t member = group_.lanes(); member < members_.size(); ++member) {
    const Service& service = *service_of(member);
    if (service.place == Service::Place::kWorker && service.worker == worker) members.push_back(member);
  }
  return members;
}

void LocalTeam::start(const std::optional<UsersRuntime>& users_runtime) {
  control_.busy = group_.lanes();
  // All forks come before the threads, whose locks a child could inherit taken.
  std::vector<std::size_t> in_this_process;
  const std::optional<ForkHooks> engine_hooks =
      users_runtime ? std::optional(users_runtime->engine_hooks) : std::nullopt;
  const bool runs_users_code = users_runtime && users_runtime->hooks;
  for (std::size_t member = group_.lanes(); member < members_.size(); ++member) {
    const Service::Place place = service_of(member)->place;
    if (place == Service::Place::kOwnProcess)
      fork(
          member, [&] { live(member); }, engine_hooks);
    if (place == Service::Place::kSupervisor) in_this_process.push_back(member);
  }
  const std::size_t workers = group_.lanes() / group_.threads();
  for (std::size_t worker = 0; worker < workers; ++worker) {
    const std::vector<std::size_t> members = members_of_worker(worker);
    if (runs_users_code ? users_runtime->keeps_first_worker && worker == 0 : workers == 1) {
      in_this_process.insert(in_this_process.end(), members.begin(), members.end());
    } else {
      const auto body = [&] { run_on_threads(members.size(), [&](std::size_t i) { live(members[i]); }); };
      fork(members[0], body, runs_users_code ? users_runtime->hooks : engine_hooks);
    }
  }
  for (const std::size_t member : in_this_process) threads_.emplace_back([this, member] { live(member); });
}

void LocalTeam::fork(std::size_t member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  try {
    children_.emplace_back(member, body, hooks);
  } catch (const ForkFailed& error) {
    throw NoRoom(group_.rank_of(member < group_.lanes() ? member : 0), error.what(), 0);
  }
}

void LocalTeam::stop() {
  group_.on_supervise({});
  group_.abort();
  if (Mesh* mesh = group_.mesh()) mesh->abort();
  control_.orders.notify();
  threads_.clear();
  children_.clear();
}

void LocalTeam::live(std::size_t member) noexcept {
  Member& state = members_[member];
  const auto fail = [&](bool diverged, std::string_view message) {
    errors_[member] = std::current_exception();
    state.diverged = diverged;
    message.copy(state.message.data(), state.message.size() - 1);
    std::size_t nobody = kNobody;
    control_.first_failed.compare_exchange_strong(nobody, member);
    group_.abort();
    control_.reports.notify();
  };
  try {
    noting_lack_of_room(0, [&] {
      if (member < group_.lanes()) return serve_orders(member);
      service_of(member)->run([&] {
        if (group_.aborted()) throw Aborted();
        ++state.beats;
      });
    });
  } catch (const Aborted&) {
    // The run is over, or another member has recorded why it cannot go on.
  } catch (const DivergedError& error) {
    fail(true, error.what());
  } catch (const NoRoom& error) {
    state.lacked_room = true;
    fail(false, error.what());
  } catch (const std::bad_alloc&) {
    fail(false, out_of_memory());
  } catch (const std::exception& error) {
    fail(false, error.what());
  }
}

void LocalTeam::serve_orders(std::size_t lane) {
  const Job::Lane own = job_.make_lane(lane, trainee_);
  for (std::uint32_t served = 0;; ++served) {
    members_[lane].busy = false;
    if (--control_.busy == 0) control_.reports.notify();
    while (control_.orders.value() == served && !group_.aborted()) control_.orders.wait(served, 1);
    group_.beat(lane);
    if (control_.order == Order::kTrain) {
      job_.train(own, control_.segment);
    } else if (control_.order == Order::kScore) {
      job_.score(own, control_.round);
    } else {
      job_.remember(own);
    }
  }
}

Tally LocalTeam::train(const Segment& segment, const std::function<bool(const Tally&)>& watch) {
  job_.begin(segment);
  control_.segment = segment;
  give(Order::kTrain);
  supervise([&] {
    if (watch(job_.tally())) job_.request_stop();
  });
  return job_.tally();
}

Scored LocalTeam::score_round(std::size_t round) {
  control_.round = round;
  give(Order::kScore);
  supervise({});
  return job_.scored(round);
}

void LocalTeam::score(const std::function<void(const Scored&)>& use) {
  for (std::size_t round = 0;; ++round) {
    const Scored scored = score_round(round);
    use(scored);
    if (!scored.has_more) return;
  }
}

std::vector<std::string> LocalTeam::remember(std::uint64_t /*steps_taken*/) {
  if (!trainee_.has_learners_that_remember()) return {};
  give(Order::kRemember);
  supervise({});
  return job_.memories();
}

void LocalTeam::give(Order order) {
  control_.order = order;
  control_.busy = group_.lanes();
  for (Member& lane : members_.first(group_.lanes())) lane.busy = true;
  control_.orders.notify();
}

void LocalTeam::supervise(const std::function<void()>& poll) {
  while (true) {
    const std::uint32_t seen = control_.reports.value();
    check();
    if (control_.busy == 0) return;
    if (poll) poll();
    control_.reports.wait(seen, Group::kNapSeconds);
  }
}

void LocalTeam::check() {
  throw_if_failed();
  throw_if_cancelled(context_);
  throw_if_stalled();
}

void LocalTeam::throw_if_failed() {
  // A process records its error before it exits, so an exit is looked for first and reported last.
  const auto ended =
      std::find_if(children_.begin(), children_.end(), [](Child& child) { return child.process.ending(); });
  if (const std::size_t member = control_.first_failed; member != kNobody) {
    const Service* service = service_of(member);
    if (service != nullptr && service->place == Service::Place::kSupervisor) std::rethrow_exception(errors_[member]);
    if (members_[member].lacked_room) throw NoRoom(group_.rank_of(0), members_[member].message.data(), 0);
    if (members_[member].diverged) throw DivergedError(members_[member].message.data());
    blame(member, fmt::format("failed: {}", members_[member].message.data()), false);
  }
  if (ended != children_.end()) blame(ended->member, *ended->process.ending() + ".");
}

void LocalTeam::throw_if_stalled() {
  // What has nothing to do is given a count that changes.
  const std::uint64_t moving = ~++checks_;
  const double stalled = stall_.observe(control_.busy > 0 ? group_.pulse() : moving);
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const Service* service = service_of(member);
    const bool watched =
        service != nullptr ? service->place != Service::Place::kSupervisor : members_[member].busy.load();
    const std::uint64_t signs = service != nullptr ? members_[member].beats.load() : group_.signs_of_life(member);
    if (silences_[member].observe(watched ? signs : moving) > timeout_)
      blame(member, fmt::format("made no progress for {} s.{}", timeout_, kAdvice));
  }

  // All wait for something. If that is a worker on another host, its own supervisor gets the time to name it.
  constexpr double kGraceSeconds = 2;
  if (stalled <= timeout_ + kGraceSeconds) return;
  for (std::size_t lane = 0; lane < group_.lanes(); ++lane) {
    if (members_[lane].busy && group_.awaited_by(lane) != nullptr)
      blame(lane, fmt::format("has waited {} s for {}.{}", timeout_, group_.awaited_by(lane), kAdvice));
  }
  const Mesh* mesh = group_.mesh();
  const std::string awaited =
      mesh != nullptr ? fmt::format("rank {}", group_.hosts().leader_of(mesh->awaited_host())) : "the other workers";
  blame(0, fmt::format("has waited {} s for {}.{}", timeout_, awaited, kAdvice));
}

void LocalTeam::blame(std::size_t member, std::string_view what, bool is_lost) {
  const Service* service = service_of(member);
  const std::size_t lane = service != nullptr ? service->worker * group_.threads() : member;
  const bool has_own_process = service != nullptr && service->place == Service::Place::kOwnProcess;
  const std::size_t first_member = has_own_process ? member : group_.worker_of(lane) * group_.threads();
  const auto child =
      std::find_if(children_.begin(), children_.end(), [&](const Child& each) { return each.member == first_member; });
  const int rank = group_.rank_of(lane);
  const std::uint64_t step = job_.step_of(lane);
  const std::string message =
      fmt::format("{}, {}{} {}", step == 0 ? "before the first step" : fmt::format("at step {}", step),
                  has_own_process ? service->name : fmt::format("worker {}", rank),
                  child == children_.end() ? "" : fmt::format(" (pid {})", child->process.pid()), what);
  if (is_lost) throw WorkerLost(rank, message, step);
  throw WorkerError(rank, message);
}

}  // namespace shoal
