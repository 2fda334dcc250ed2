#include <cmath>

#include "support/scripted_run.h"

namespace shoal {
namespace {

TEST(Loop, EachRowIsUsedOnceAnEpochInTheSameBatchOnAnyWorkers) {
  std::vector<std::uint64_t> first_places;
  for (const auto& [workers, threads] : {std::pair{1, 1}, {2, 1}, {3, 2}, {4, 1}}) {
    ScriptedRun run(workers, threads, 10);
    const auto uses = run.arena.make_array<std::atomic<int>>(20);
    const auto places = run.arena.make_array<std::uint64_t>(20);
    run.on_step = [&](std::size_t /*replica*/, const Rows& rows, const StepInfo& info) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const std::size_t use = static_cast<std::size_t>(info.epoch - 1) * 10 + rows.keys[i];
        ++uses[use];
        places[use] = info.steps_taken * 4 + info.places[i];
      }
      return 0;
    };
    EXPECT_EQ(run.run({.epochs = 2, .batch_size = 4}).steps, 6);
    EXPECT_EQ(std::count(uses.begin(), uses.end(), 1), 20);
    if (first_places.empty()) first_places = as_vector(places);
    EXPECT_EQ(as_vector(places), first_places);
  }
}

TEST(Loop, TheLossIsAMeanOverRowsNotOverWorkers) {
  ScriptedRun run(3, 1, 4);
  run.on_step = [](std::size_t /*replica*/, const Rows& rows, const StepInfo& /*info*/) {
    return static_cast<double>(std::count(rows.keys.begin(), rows.keys.end(), 3));
  };
  EXPECT_EQ(run.run({.batch_size = 3, .shuffle = false}).history.at(0).train_loss, 0.25);
}

TEST(Loop, AucIsOverAllRowsNotAMeanOverWorkers) {
  // Each worker's half is ranked perfectly: (0.1, 0) and (0.2, 1), then (0.8, 0) and (0.9, 1).
  std::vector<float> labels(1024);
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<float>(i % 2);
  ScriptedRun run(2, 1, 1, labels);
  run.logit = [](std::size_t row, std::uint64_t /*steps*/) {
    return std::array{0.1F, 0.2F, 0.8F, 0.9F}.at(row / 512 * 2 + row % 2);
  };
  const Metrics metrics = run.run({.epochs = 1}).best->metrics;
  EXPECT_EQ(metrics.rows, 1024);
  EXPECT_EQ(metrics.auc, 0.75);
}

/// Validation is best after `best_step` steps.
void peak_at(ScriptedRun& run, float best_step) {
  run.logit = [=](std::size_t /*row*/, std::uint64_t steps) {
    return -std::abs(static_cast<float>(steps) - best_step);
  };
}

TEST(Loop, StopsTwoEpochsAfterTheBestAndKeepsIt) {
  ScriptedRun run(1, 1, 10, {1});
  peak_at(run, 15);
  std::vector<std::string> warnings;
  const TrainReport report = run.run({.batch_size = 2}, {}, collecting(warnings));
  EXPECT_EQ(report.history.size(), 5);
  EXPECT_EQ(report.stop_reason, StopReason::kEarlyStopping);
  EXPECT_EQ(report.best->epoch, 3);
  EXPECT_THAT(run.kept_at, ElementsAre(5, 10, 15));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("AUC is undefined")));
}

TEST(Loop, RunsAllEpochsThatWereAskedFor) {
  ScriptedRun run(1, 1, 1, {1});
  peak_at(run, 1);
  const TrainReport report = run.run({.epochs = 6});
  EXPECT_EQ(report.history.size(), 6);
  EXPECT_EQ(report.stop_reason, StopReason::kFinished);
  EXPECT_THAT(run.kept_at, ElementsAre(1));
}

TEST(Loop, ValidatesEveryNStepsAndCanStopInsideAnEpoch) {
  ScriptedRun run(2, 1, 10, {1});
  peak_at(run, 8);
  const TrainReport report = run.run({.epochs = 9, .batch_size = 1, .validate_every = 4, .patience = 3});
  std::vector<std::uint64_t> steps;
  steps.reserve(report.validations.size());
  for (const Validation& validation : report.validations) steps.push_back(validation.step);
  EXPECT_THAT(steps, ElementsAre(4, 8, 10, 12, 16));
  EXPECT_EQ(report.history.back().rows, 6);
  EXPECT_EQ(run.kept_at.back(), 8);
}

TEST(Loop, MaxStepsRunsOnAcrossEpochsAndKeepsTheLastModel) {
  ScriptedRun run(1, 2, 3);
  EXPECT_EQ(run.run({.max_steps = 7, .batch_size = 1}).history.size(), 3);
  EXPECT_THAT(run.kept_at, ElementsAre(7));
}

/// Asks the loop to stop once a condition holds.
class StopWhen final : public Callback {
 public:
  explicit StopWhen(const std::atomic<bool>& flag) : flag_(flag) {}
  bool should_stop() override { return flag_; }

 private:
  const std::atomic<bool>& flag_;
};

TEST(Loop, ACallbackStopsAllWorkersAtTheSameStep) {
  ScriptedRun run(3, 1, 1'000'000);
  const auto steps = run.arena.make_array<std::uint64_t>(3);
  auto& started = run.arena.make<std::atomic<bool>>();
  run.on_step = [&](std::size_t replica, const Rows& /*rows*/, const StepInfo& /*info*/) {
    started = true;
    return ++steps[replica] * 0;
  };
  StopWhen callback(started);
  const TrainReport report = run.run({.batch_size = 1}, {&callback});
  EXPECT_EQ(report.stop_reason, StopReason::kCallback);
  EXPECT_LT(report.steps, 1'000'000);
  EXPECT_THAT(as_vector(steps), testing::Each(report.steps));
  EXPECT_THAT(run.kept_at, ElementsAre(report.steps));
}

TEST(Loop, ALossThatTurnsNanEndsTheRunAndKeepsNothingNewer) {
  ScriptedRun run(2, 1, 2, {1});
  run.on_step = [](std::size_t replica, const Rows& /*rows*/, const StepInfo& info) {
    return replica == 1 && info.epoch == 2 ? NAN : 0;
  };
  EXPECT_THAT(message_of<DivergedError>([&] { run.run({.epochs = 3}); }), HasSubstr("at step 2"));
  EXPECT_THAT(run.kept_at, ElementsAre(1));
}

}  // namespace
}  // namespace shoal
