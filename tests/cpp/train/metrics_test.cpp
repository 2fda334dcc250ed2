#include "train/metrics.h"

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
      accumulator.add(std::array{static_cast<float>(score % 9)}, &label);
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
  accumulator.add(std::array{0.0F, 0.0F}, std::array{1.0F, 1.0F}.data());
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
  MetricsAccumulator bounded(true);
  bounded.add(logits, labels.data());
  EXPECT_EQ(bounded.finish().auc, logistic_metrics(logits, labels).auc);
}

}  // namespace
}  // namespace shoal
