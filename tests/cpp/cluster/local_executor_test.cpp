#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "cluster/placement.h"
#include "support/scripted_run.h"

namespace shoal {
namespace {

bool has_children() { return waitpid(-1, nullptr, WNOHANG) != -1; }

/// Returns the error of a run in which worker 1 meets `fault` at step 3.
std::string error_after(const std::function<void()>& fault, double timeout = 60) {
  ScriptedRun run(3, 2, 100);
  run.timeout = timeout;
  run.on_step = [&](std::size_t replica, const Rows& /*rows*/, const StepInfo& info) {
    if (replica == 2 && info.steps_taken == 2) fault();
    return 0;
  };
  try {
    run.run({.batch_size = 10});
  } catch (const WorkerError& error) {
    EXPECT_EQ(error.rank(), 1);
    EXPECT_FALSE(has_children());
    return error.what();
  }
  return "(nothing was thrown)";
}

TEST(LocalExecutor, WorkersAreProcessesOfTheirOwnThatEndWithTheRun) {
  ScriptedRun run(2, 2, 4);
  const auto pids = run.arena.make_array<int>(4);
  run.on_step = [&](std::size_t replica, const Rows& /*rows*/, const StepInfo& /*info*/) {
    return (pids[replica] = getpid()) * 0;
  };
  run.run({});
  EXPECT_EQ(pids[0], pids[1]);
  EXPECT_EQ((std::set{getpid(), pids[0], pids[2], pids[3]}).size(), 3);
  EXPECT_FALSE(has_children());
}

TEST(LocalExecutor, AWorkersErrorReachesTheCallerWithItsRank) {
  EXPECT_THAT(error_after([] { throw std::runtime_error("no such luck"); }),
              AllOf(HasSubstr("at step 3, worker 1 (pid "), HasSubstr("failed: no such luck")));
}

TEST(LocalExecutor, AKilledWorkerIsNamed) {
  EXPECT_THAT(error_after([] { raise(SIGKILL); }), AllOf(HasSubstr("worker 1"), HasSubstr("killed by SIGKILL")));
}

TEST(LocalExecutor, AFrozenWorkerIsNamedAfterTheTimeout) {
  EXPECT_THAT(error_after([] { raise(SIGSTOP); }, 1), AllOf(HasSubstr("worker 1"), HasSubstr("no progress for 1 s")));
}

TEST(LocalExecutor, CancellingEndsProcessesAndThreadsInsideAnEpoch) {
  for (const std::size_t workers : {1, 2}) {
    ScriptedRun run(workers, 2, 1'000'000);
    auto& steps = run.arena.make<std::atomic<int>>();
    run.on_step = [&](auto&&...) { return ++steps * 0; };
    EXPECT_THROW(run.run({.batch_size = 1}, {}, {.cancelled = [&] { return steps > 0; }}), Interrupted);
    EXPECT_LT(steps, 2'000'000);
    EXPECT_FALSE(has_children());
  }
}

TEST(Placement, WorkersShareTheCores) {
  EXPECT_EQ(Placement({.workers = 2}, 8, 4096).threads, 4);
  EXPECT_EQ(Placement({.workers = 3}, 2, 4096).threads, 1);
  EXPECT_EQ(Placement({.workers = 2}, 64, 512).replicas(), 16);
  EXPECT_EQ(Placement({.workers = 2, .threads = 5}, 2, 4).threads, 5);
  EXPECT_THAT(message_of([] { Placement({.workers = 0}, 2); }), HasSubstr("--workers must be at least 1"));
}

}  // namespace
}  // namespace shoal
