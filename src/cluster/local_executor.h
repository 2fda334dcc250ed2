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
#include "train/replica_runner.h"

namespace shoal {

/// What an interpreter that calls the engine, such as Python, must do when workers and servers are forked.
struct InterpreterHooks {
  /// The hooks for children that run only the engine.
  ForkHooks engine_hooks;
  /// The hooks for workers that run users' code. They are unset if the workers do not.
  std::optional<ForkHooks> hooks;
  /// Whether the first such worker is a thread of this process, for a debugger to reach. It then cannot be killed.
  bool keeps_first_worker = false;
};

/// Starts and supervises the workers and services of one host, and runs the training loop's commands on them.
///
/// Several workers are processes forked from this one, which inherit the encoded rows without a copy. A single worker
/// is threads of this process, unless it will run users' code, which can be stopped only by killing a process.
///
/// Make it, use it and destroy it on one thread. Its destructor ends the workers and the services.
class LocalExecutor final : public Executor {
 public:
  /// Returns when all workers are ready. If they make no progress for `timeout` seconds, a call throws.
  LocalExecutor(const ReplicaGroup& group, const ReplicaRunner& runner, Trainable& trainable, double timeout,
                const Context& context, const std::optional<InterpreterHooks>& interpreter = {});
  LocalExecutor(const LocalExecutor&) = delete;
  LocalExecutor& operator=(const LocalExecutor&) = delete;
  ~LocalExecutor() override;

  SegmentStats train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) override;
  std::vector<Histogram> progressive() override { return runner_.progressive(); }
  std::vector<ReplicaProfile> take_times() override { return runner_.take_times(); }
  ValidationResult validate(const ValidationRequest& request) override;
  /// Takes this host's part in a validation, in which `score` decides when each round is scored.
  ValidationResult validate(const ValidationRequest& request, const ScoreRows& score) {
    return validate_rows(request, score, trainable_, group_.hosts());
  }
  /// Scores one round of this host's validation rows. The result lasts until the next call.
  Scored score_round(std::size_t round);
  std::vector<std::string> worker_state(std::uint64_t steps_taken) override;
  /// Throws if the run cannot go on. Whoever waits between commands must call it many times a second.
  void check();

 private:
  struct Control;
  struct Member;
  /// What the supervisor tells the replicas of its host to do next.
  enum class Command : std::uint8_t { kTrain, kScore, kWorkerState };

  /// A forked worker or server process, and the member that error messages name for it.
  struct Child {
    Child(std::size_t first_member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks)
        : member(first_member), process(body, hooks) {}

    std::size_t member;
    ChildProcess process;
  };

  void start(const std::optional<InterpreterHooks>& interpreter);
  void fork(std::size_t member, const std::function<void()>& body, const std::optional<ForkHooks>& hooks);
  void stop();
  /// Returns null for a replica. The executor's *members* are numbered with the replicas first, and then the services.
  const Service* service_of(std::size_t member) const;
  std::vector<std::size_t> members_of_worker(std::size_t worker) const;
  /// Runs a member until the group is aborted, and records its error if it fails.
  void run_member(std::size_t member) noexcept;
  void serve_commands(std::size_t replica);

  void dispatch(Command command);
  /// Waits until all replicas have carried out the last command, and calls `poll` meanwhile.
  void supervise(const std::function<void()>& poll);
  void throw_if_failed();
  void throw_if_stalled();
  /// Throws an error that names a member. `what` continues "worker 2 (pid 4121)". A member that reported no error of
  /// its own `is_lost`.
  [[noreturn]] void throw_for_member(std::size_t member, const Message& what, bool is_lost = true);

  const ReplicaGroup& group_;
  const ReplicaRunner& runner_;
  Trainable& trainable_;
  double timeout_;
  const Context& context_;
  Control& control_;
  std::span<Member> members_;
  std::vector<Watchdog> watchdogs_;  ///< One watchdog for each member.
  Watchdog stall_;
  std::uint64_t checks_ = 0;
  std::vector<std::exception_ptr> errors_;  ///< The exceptions of the members that run in this process.
  std::deque<Child> children_;
  std::vector<std::jthread> threads_;
};

}  // namespace shoal
