#include "cluster/recovery.h"

#include "support/helpers.h"

namespace shoal {
namespace {

WorkerLost lost_at(std::uint64_t step) { return {1, "worker 1 died.", step}; }

TEST(Recovery, ReplacesAWorkerUntilTheRestartsAreUsedUp) {
  Recovery recovery({.max_restarts = 2}, 3);
  recovery.after_loss(lost_at(1), true, 0);
  recovery.after_loss(lost_at(2), true, 0);
  EXPECT_EQ(recovery.workers(), 3);
  EXPECT_THAT(message_of<WorkerError>([&] { recovery.after_loss(lost_at(3), true, 0); }),
              HasSubstr("after 2 restarts"));
}

TEST(Recovery, GivesUpOnALossThatRecursAtOneStep) {
  Recovery recovery({}, 2);
  for (const std::uint64_t step : {5, 5, 6, 6}) recovery.after_loss(lost_at(step), true, 0);
  EXPECT_THAT(message_of<WorkerError>([&] { recovery.after_loss(lost_at(6), true, 0); }),
              HasSubstr("3 times in a row"));
}

TEST(Recovery, ShrinksOnlyWhenAReplacementDoesNotLastAndNeverBelowTheLeast) {
  Recovery recovery({.min_workers = 2, .cool_down = 10}, 3);
  std::vector<std::size_t> workers;
  for (const std::uint64_t time : {0, 50, 51, 52}) {
    recovery.after_loss(lost_at(time), true, static_cast<double>(time));
    workers.push_back(recovery.workers());
  }
  EXPECT_THAT(workers, ElementsAre(3, 3, 2, 2));
}

TEST(Recovery, TriesToGrowAfterPausesThatDoubleAndUsesNoRestart) {
  Recovery recovery({.max_restarts = 0, .min_workers = 1, .cool_down = 10}, 2);
  const ResourcesExhausted no_room(1, "cannot start a worker.", 0);
  recovery.after_loss(no_room, true, 0);
  std::vector<int> tries;
  for (int time = 0; time < 200; ++time) {
    if (!recovery.wants_to_grow(time)) continue;
    tries.push_back(time);
    recovery.grow(time);
    EXPECT_EQ(recovery.workers(), 2);
    if (time < 100) recovery.after_loss(no_room, true, time);
  }
  EXPECT_THAT(tries, ElementsAre(10, 30, 70, 150));

  recovery.after_loss(no_room, true, 1000);
  EXPECT_TRUE(recovery.wants_to_grow(1010));
}

}  // namespace
}  // namespace shoal
