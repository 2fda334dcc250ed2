#pragma once

#include <atomic>
#include <deque>
#include <thread>
#include <vector>

#include "base/process.h"
#include "shoal/context.h"
#include "train/job.h"
#include "train/team.h"

namespace shoal {

/// The workers of one host, and their supervisor. Several workers are processes forked from this one, which
/// inherit the encoded rows without a copy. A single one is just its threads, unless it will run users' code, which
/// only a process can be made to leave.
///
/// Make it, use it and destroy it on one thread. When it is gone, so are the workers.
class LocalTeam final : public Team {
 public:
  /// Returns when all workers are ready. If they make no progress for `timeout` seconds, a call throws.
  /// `users_runtime` is set if they will run users' code.
  LocalTeam(const Group& group, const Job& job, Trainee& trainee, double timeout, const Context& context,
            const std::optional<ForkHooks>& users_runtime = {});
  LocalTeam(const LocalTeam&) = delete;
  LocalTeam& operator=(const LocalTeam&) = delete;
  ~LocalTeam() override;

  Tally train(const Segment& segment, const std::function<bool(const Tally&)>& watch) override;
  kernels::ConstMatrix score() override;

 private:
  struct Control;
  struct LaneState;
  enum class Order : std::uint8_t { kTrain, kScore };

  void start_workers(const std::optional<ForkHooks>& users_runtime);
  void stop_workers();
  /// A lane's life: it carries out orders until the group is aborted.
  void serve(std::size_t lane) noexcept;
  void record_failure(std::size_t lane, bool diverged, std::string_view message) noexcept;

  void give(Order order);
  /// Waits until all lanes have carried out the last order, and calls `poll` meanwhile.
  void supervise(const std::function<void()>& poll);
  void throw_if_failed();
  [[noreturn]] void throw_stalled();
  /// `what` continues "worker 2 (pid 4121)".
  [[noreturn]] void throw_worker_error(std::size_t lane, std::string_view what, std::string_view rest);

  const Group& group_;
  const Job& job_;
  Trainee& trainee_;
  double timeout_;
  const Context& context_;
  Control& control_;
  std::span<LaneState> lanes_;
  std::deque<ChildProcess> processes_;
  std::vector<std::jthread> threads_;
};

}  // namespace shoal
