#include "metrics/metrics.h"

#include <rapidcheck.h>

#include <cmath>

#include "support/helpers.h"

namespace shoal {
namespace {

TEST(Metrics, AucCountsEveryPairAndTiesAsHalves) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::int8_t, bool>>& rows) {
    MetricsAccumulator accumulator;
    double wins = 0;
    double pairs = 0;
    for (const auto& [score, positive] : rows) {
      const float label = positive ? 1 : 0;
      accumulator.add(std::array{static_cast<float>(score % 9)}, {&label});
      for (const auto& [other, other_positive] : rows) {
        if (!positive || other_positive) continue;
        ++pairs;
        wins += score % 9 == other % 9 ? 0.5 : static_cast<double>(score % 9 > other % 9);
      }
    }
    const Metrics metrics = accumulator.finish();
    RC_ASSERT(metrics.rows == rows.size() && metrics.auc.has_value() == (pairs > 0));
    if (metrics.auc) RC_ASSERT(std::abs(*metrics.auc - wins / pairs) < 1e-12);
  }));
}

TEST(Metrics, OneClassHasALogLossAndNoAuc) {
  MetricsAccumulator accumulator;
  accumulator.add(std::array{0.0F, 0.0F}, {std::array{1.0F, 1.0F}.data()});
  const Metrics metrics = accumulator.finish();
  EXPECT_EQ(metrics.auc, std::nullopt);
  EXPECT_NEAR(metrics.logloss, std::log(2), 1e-7);
}

TEST(Metrics, AnUndefinedAucIsNeverBetter) {
  EXPECT_FALSE(is_better({.logloss = 0.1}, {.auc = 0.2, .logloss = 9}));
  EXPECT_TRUE(is_better({.logloss = 0.1}, {.logloss = 0.2}));
}

TEST(Metrics, AreTheSameWhenTheScoresGoToDisk) {
  std::vector<float> logits = random_floats(300'000, 1);
  std::vector<float> labels = random_floats(logits.size(), 2);
  for (std::size_t i = 0; i < logits.size(); ++i) {
    labels[i] = labels[i] < logits[i] ? 1 : 0;
    logits[i] = std::round(logits[i] * 1000) / 1000;
  }
  std::vector<std::uint64_t> groups(logits.size());
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i] = mix(i % 777);
  const auto measure = [&](bool saves_memory) {
    MetricsAccumulator accumulator(Scale::kLogit, MetricsAccumulator::make_budget(saves_memory));
    accumulator.add(logits, {labels.data(), groups.data()});
    return accumulator.finish();
  };
  const auto [bounded, whole] = std::pair(measure(true), measure(false));
  EXPECT_EQ(bounded.auc, whole.auc);
  EXPECT_EQ(bounded.grouped_auc, whole.grouped_auc);

  Histogram histogram;
  histogram.add(Scale::kLogit, logits, {labels.data()});
  EXPECT_NEAR(*histogram.metrics(Scale::kLogit).auc, *whole.auc, 1e-4);
  EXPECT_EQ(histogram.metrics(Scale::kLogit).logloss, whole.logloss);
}

TEST(Metrics, GroupedAucWeighsGroupsByRowsAndSkipsThoseOfOneClass) {
  MetricsAccumulator accumulator;
  accumulator.add(
      std::array{1.0F, 2.0F, 3.0F, 5.0F, 4.0F, 9.0F},
      {std::array{0.0F, 1.0F, 1.0F, 0.0F, 1.0F, 1.0F}.data(), std::array<std::uint64_t, 6>{7, 7, 7, 0, 0, 3}.data()});
  EXPECT_DOUBLE_EQ(*accumulator.finish().grouped_auc, 3.0 / 5);
}

}  // namespace
}  // namespace shoal
