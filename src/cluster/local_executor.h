#pragma once

#include <atomic>
#include <deque>
#include <thread>
#include <vector>

#include "base/process.h"
#include "cluster/watchdog.h"
#include "shoal/context.h"
#include "shoal/message.h"
#include "train/executor.h"
#include "train/job.h"

namespace shoal {

/// What an interpreter that calls the engine needs when workers and servers are forked.
struct UsersRuntime {
  /// For the children that run only the engine.
  ForkHooks engine_hooks;
  /// Set if the workers will run users' code, and then used for them.
  std::optional<ForkHooks> hooks;
  /// The first worker is then a thread of this process, for a debugger to reach. It can only be waited for.
  bool keeps_first_worker = false;
};

/// The workers and services of one host, and their supervisor. Several workers are processes forked from this one,
/// which inherit the encoded rows without a copy. A single one is just its threads, unless it will run users' code,
/// which only a process can be made to leave.
///
/// Make it, use it and destroy it on one thread. When it is gone, so are the workers and the services.
class LocalExecutor final : public Executor {
 public:
  /// Returns when all workers are ready. If they make no progress for `timeout` seconds, a call throws.
  LocalExecutor(const ReplicaGroup& group, const Job& job, Trainable& trainable, double timeout, const Context& context,
                const std::optional<UsersRuntime>& users_runtime = {});
  LocalExecutor(const LocalExecutor&) = delete;
  LocalExecutor& operator=(const LocalExecutor&) = delete;
  ~LocalExecutor() override;

  SegmentStats train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) override;
  Histogram progressive() override { return job_.progressive(); }
  std::vector<ReplicaProfile> take_times() override { return job_.take_times(); }
  void score(const std::function<void(const Scored&)>& use) override;
  /// The result lasts until the next call.
  Scored score_round(std::size_t round);
  std::vector<std::string> worker_state(std::uint64_t steps_taken) override;
  /// Throws if the run cannot go on. Whoever waits between orders calls it many times a second.
  void check();

 private:
  struct Control;
  struct Member;
  enum class Order : std::uint8_t { kTrain, kScore, kWorkerState };

  /// A process, and the member that stands for it in messages.
  struct Child {
    Child(std::size_t first_member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks)
        : member(first_member), process(body, hooks) {}

    std::size_t member;
    ChildProcess process;
  };

  void start(const std::optional<UsersRuntime>& users_runtime);
  void fork(std::size_t member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks);
  void stop();
  /// The members are the replicas and then the services.
  const Service* service_of(std::size_t member) const;
  std::vector<std::size_t> members_of_worker(std::size_t worker) const;
  /// A member's life, which lasts until the group is aborted.
  void live(std::size_t member) noexcept;
  void serve_orders(std::size_t replica);

  void give(Order order);
  /// Waits until all replicas have carried out the last order, and calls `poll` meanwhile.
  void supervise(const std::function<void()>& poll);
  void throw_if_failed();
  void throw_if_stalled();
  /// `what` continues "worker 2 (pid 4121)". A member that reported no error of its own is lost.
  [[noreturn]] void blame(std::size_t member, const Message& what, bool is_lost = true);

  const ReplicaGroup& group_;
  const Job& job_;
  Trainable& trainable_;
  double timeout_;
  const Context& context_;
  Control& control_;
  std::span<Member> members_;
  std::vector<Watchdog> silences_;  ///< For each member.
  Watchdog stall_;
  std::uint64_t checks_ = 0;
  std::vector<std::exception_ptr> errors_;  ///< Of the members in this process.
  std::deque<Child> children_;
  std::vector<std::jthread> threads_;
};

}  // namespace shoal
