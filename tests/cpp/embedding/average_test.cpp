#include <map>

#include "embedding/gradient_sums.h"
#include "embedding/row_average.h"
#include "optim/dense_slice.h"
#include "support/helpers.h"

namespace shoal {
namespace {

double share_of_step(std::uint64_t step, double horizon) {
  return std::min(1.0, std::max(1 / horizon, 4.0 / static_cast<double>(step + 3)));
}

Optimizer plain_descent() { return {{.name = "sgd", .lr = 1}, Optimizer::Part::kSparse}; }

/// Trains a table whose rows are an embedding of one value and a linear weight, which both start at 0.
struct TwoWeightTable {
  TwoWeightTable(const OptimizerStack& stack, TablePolicy policy)
      : table(arena, {.width = 2, .policy = with_usage(policy)}, stack) {}

  static TablePolicy with_usage(TablePolicy policy) {
    policy.keeps_usage = true;
    return policy;
  }

  void step(const std::vector<std::uint64_t>& ids, float gradient) {
    const std::array gradients = {gradient, gradient};
    sums.reset();
    for (const std::uint64_t id : ids) sums.add(mix(id), gradients.data());
    sums.apply(table, {steps++});
  }

  static std::array<float, 2> row_in(const EmbeddingTable& from, std::uint64_t id) {
    std::array<float, 2> values{};
    if (const void* row = from.find_one(mix(id))) from.shape().read(row, 2, values.data());
    return values;
  }
  std::array<float, 2> weights(std::uint64_t id) const { return row_in(table, id); }
  std::array<float, 2> average(std::uint64_t id) const { return row_in(AveragedTable(table, steps), id); }

  Arena arena;
  GrowingTable table;
  GradientSums sums{2};
  std::uint64_t steps = 0;
};

OptimizerStack decaying(const Optimizer& embedding, const Optimizer& linear) {
  OptimizerStack stack({{0, embedding}, {1, linear}});
  stack.rare_decay = 0.1F;
  return stack;
}

TEST(MovingAverage, ItsClosedFormIsTheProductOverTheSteps) {
  for (const double horizon : {0.2, 1.0, 1.3, 7.5, 1000.0}) {
    for (std::uint64_t from = 0; from < 40; ++from) {
      double product = 1;
      for (std::uint64_t to = from; to < 60; product *= 1 - share_of_step(++to, horizon))
        ASSERT_NEAR(MovingAverage(horizon).retained(from, to), product, 1e-6) << horizon << " " << from << " " << to;
    }
  }
}

TEST(MovingAverage, RowsThatCatchUpLateAgreeWithAnAverageOfEveryStep) {
  constexpr double kHorizon = 9;
  constexpr std::uint64_t kIds = 70;
  for (const bool is_fp16 : {false, true}) {
    OptimizerStack stack = decaying(plain_descent(), plain_descent());
    stack.average.emplace(kHorizon);
    TwoWeightTable own(stack, TablePolicy({.fp16 = is_fp16}));
    std::map<std::uint64_t, double> expected;
    for (const float gradient : random_floats(150, 1)) {
      std::vector<std::uint64_t> ids;
      for (std::uint64_t id = 1; id <= kIds; ++id) {
        if (mix(id * 1000 + own.steps) % id == 0) ids.push_back(id);
      }
      own.step(ids, gradient / 8);
      for (std::uint64_t id = 1; id <= kIds; ++id) {
        expected[id] += share_of_step(own.steps, kHorizon) * (own.weights(id)[0] - expected[id]);
        // Sixteen bits keep 11 significant ones.
        const double bound = 1e-6 + (is_fp16 ? std::abs(expected[id]) / 2048 : 0);
        ASSERT_NEAR(own.average(id)[0], expected[id], bound) << id << " " << own.steps;
      }
    }
  }
}

TEST(MovingAverage, AStepInSeveralUpdatesAgesTheAverageOnce) {
  const auto average_with = [](int updates) {
    OptimizerStack stack(plain_descent());
    stack.average.emplace(100);
    std::vector<float> values(DenseSlice::vectors(stack));
    const DenseSlice slice(stack, values);
    for (std::uint64_t step = 0; step < 500; ++step) {
      for (int update = 0; update < updates; ++update) {
        slice.update({step, 1, 1.0 / updates}, {0, 1}, [&](std::size_t /*first*/, std::span<float> sums) {
          sums[0] = -1.0F / static_cast<float>(updates);
        });
      }
    }
    return slice.average()[0];
  };
  double expected = 0;
  for (std::uint64_t step = 1; step <= 500; ++step)
    expected += share_of_step(step, 100) * (static_cast<double>(step) - expected);
  EXPECT_NEAR(average_with(1), expected, 0.01);
  // The weight moves by 1 in a step, and the updates are less than a step apart.
  EXPECT_NEAR(average_with(4), expected, 1);
}

TEST(RareDecay, ARowShrinksByTheStepsSinceItsLastUpdate) {
  TwoWeightTable own(decaying(plain_descent(), plain_descent()), {});
  own.step({1, 2, 3}, -1);
  for (int step = 0; step < 3; ++step) own.step({1}, 0);
  own.step({1, 2}, -2);
  EXPECT_THAT(own.weights(1), testing::Each(3));
  EXPECT_THAT(own.weights(2), testing::Each(FloatNear(0.7F + 2, 1e-6)));
  for (int step = 0; step < 20; ++step) own.step({}, 0);
  EXPECT_THAT(own.weights(3), testing::Each(1));
  own.step({3}, -2);
  EXPECT_THAT(own.weights(3), testing::Each(2));
}

TEST(RareDecay, ARowFromBeforeTheRunKeepsItsWeightsAtItsFirstUpdate) {
  TwoWeightTable own(decaying(plain_descent(), plain_descent()), {});
  AdmissionPolicy().put(own.table, mix(1), std::array{5.0F, 6.0F});
  for (int step = 0; step < 20; ++step) own.step({}, 0);
  own.step({1}, -1);
  EXPECT_THAT(own.weights(1), ElementsAre(6, 7));
}

TEST(RareDecay, FtrlShrinksTooAndAFrozenPartDoesNot) {
  TwoWeightTable own(decaying(Optimizer::frozen(), Optimizer({.name = "ftrl"}, Optimizer::Part::kWide)), {});
  AdmissionPolicy().put(own.table, mix(1), std::array{5.0F, 0.0F});
  own.step({1}, -1);
  const float learned = own.weights(1)[1];
  ASSERT_GT(learned, 0.01);
  for (int step = 0; step < 4; ++step) own.step({}, 0);
  own.step({1}, 0);
  EXPECT_THAT(own.weights(1), ElementsAre(5, FloatNear(0.6F * learned, 1e-6)));
}

}  // namespace
}  // namespace shoal
