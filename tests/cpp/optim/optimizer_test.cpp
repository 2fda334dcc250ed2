#include "optim/optimizer.h"

#include <cmath>

#include "optim/schedule.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// A weight of 1 after gradients of 2 and -1.
float after_two_steps(const OptimizerOptions& options) {
  const Optimizer optimizer(options, Optimizer::Part::kDense);
  std::array record = {1.0F, optimizer.initial_state(), optimizer.initial_state()};
  const std::array gradients = {2.0F, -1.0F};
  for (std::size_t step = 0; step < 2; ++step)
    kernels::update(optimizer.step({step}), {.count = 1, .state_stride = 1},
                    std::array{kernels::UpdateTarget{record.data(), &record[1], &gradients[step]}});
  return record[0];
}

TEST(Optimizer, EachRuleFollowsItsFormula) {
  EXPECT_NEAR(after_two_steps({.name = "sgd", .lr = 0.1}), 0.9, 1e-6);
  EXPECT_NEAR(after_two_steps({.name = "adagrad", .lr = 0.1, .initial_accumulator = 5}),
              1 - 0.2 / 3 + 0.1 / std::sqrt(10), 1e-6);
  const double first = (0.9 * 0.2 - 0.1) / (1 - 0.81);
  const double second = (0.999 * 0.004 + 0.001) / (1 - 0.999 * 0.999);
  EXPECT_NEAR(after_two_steps({.name = "adam", .lr = 0.1}), 0.9 - 0.1 * first / std::sqrt(second), 1e-6);
  EXPECT_NEAR(after_two_steps({.name = "sgd", .lr = 0.1, .momentum = 0.9}), 1 - 0.2 - 0.1 * (1.8 - 1), 1e-6);
}

TEST(Optimizer, FtrlIsAlgorithmOneOfItsPaper) {
  constexpr double kAlpha = 0.3, kBeta = 1, kL1 = 0.4, kL2 = 0.2;  // NOLINT(readability-isolate-declaration)
  const Optimizer ftrl({.name = "ftrl", .lr = kAlpha, .epsilon = kBeta, .l1 = kL1, .l2 = kL2}, Optimizer::Part::kWide);
  constexpr std::size_t kCount = 37;
  std::vector<float> record(3 * kCount);
  std::vector<std::array<double, 3>> paper(kCount);
  std::size_t zeros = 0;
  for (std::uint64_t step = 0; step < 50; ++step) {
    const std::vector<float> gradients = random_floats(kCount, step);
    kernels::update(ftrl.step({step}), {.count = kCount, .state_stride = kCount},
                    std::array{kernels::UpdateTarget{record.data(), &record[kCount], gradients.data()}});
    for (std::size_t i = 0; i < kCount; ++i) {
      auto& [w, z, n] = paper[i];
      const double g = gradients[i];
      z += g - (std::sqrt(n + g * g) - std::sqrt(n)) / kAlpha * w;
      n += g * g;
      w = std::abs(z) <= kL1 ? 0 : -(z - std::copysign(kL1, z)) / ((kBeta + std::sqrt(n)) / kAlpha + kL2);
      ASSERT_NEAR(record[i], w, 1e-5);
      zeros += record[i] == 0 ? 1 : 0;
    }
  }
  EXPECT_GT(zeros, 50);
}

TEST(Schedule, WarmsUpAndThenFollowsItsCurve) {
  const auto factors = [](const ScheduleOptions& options) {
    std::vector<double> all(6);
    for (std::size_t step = 0; step < all.size(); ++step) all[step] = Schedule(options, {3, 6, 2}).factor(step);
    return all;
  };
  const auto are = [](const std::vector<double>& all) { return Pointwise(testing::DoubleNear(1e-3), all); };
  EXPECT_THAT(factors({.warmup = 4}), are({0.25, 0.5, 0.75, 1, 1, 1}));
  EXPECT_THAT(factors({.name = "step"}), are({1, 1, 1, 0.1, 0.1, 0.1}));
  EXPECT_THAT(factors({.name = "cosine", .warmup = 2}), are({0.5, 1, 1, 0.854, 0.5, 0.146}));
  EXPECT_THAT(factors({.name = "plateau", .decay = 0.5}), testing::Each(0.25));
}

TEST(Optimizer, AWrongSettingIsRefusedByName) {
  EXPECT_THAT(message_of([] { Optimizer({.name = "adma"}, Optimizer::Part::kDense); }),
              HasSubstr("Did you mean adam?"));
  EXPECT_THAT(message_of([] { Optimizer({.name = "sgd", .lr = NAN}, Optimizer::Part::kSparse); }),
              HasSubstr("--sparse-lr"));
}

}  // namespace
}  // namespace shoal
