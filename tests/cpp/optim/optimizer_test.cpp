#include "optim/optimizer.h"

#include <cmath>

#include "support/helpers.h"

namespace shoal {
namespace {

/// A weight of 1 after gradients of 2 and -1.
float after_two_steps(const OptimizerOptions& options) {
  const Optimizer optimizer(options, Optimizer::Part::kDense);
  std::array record = {1.0F, optimizer.initial_state(), optimizer.initial_state()};
  const std::array gradients = {2.0F, -1.0F};
  for (std::size_t step = 0; step < 2; ++step)
    kernels::update(optimizer.step(step), record.data(), 1, &gradients[step], 1);
  return record[0];
}

TEST(Optimizer, EachRuleFollowsItsFormula) {
  EXPECT_NEAR(after_two_steps({.name = "sgd", .lr = 0.1}), 0.9, 1e-6);
  EXPECT_NEAR(after_two_steps({.name = "adagrad", .lr = 0.1, .initial_accumulator = 5}),
              1 - 0.2 / 3 + 0.1 / std::sqrt(10), 1e-6);
  const double first = (0.9 * 0.2 - 0.1) / (1 - 0.81);
  const double second = (0.999 * 0.004 + 0.001) / (1 - 0.999 * 0.999);
  EXPECT_NEAR(after_two_steps({.name = "adam", .lr = 0.1}), 0.9 - 0.1 * first / std::sqrt(second), 1e-6);
}

TEST(Optimizer, AWrongSettingIsRefusedByName) {
  EXPECT_THAT(message_of([] { Optimizer({.name = "adma"}, Optimizer::Part::kDense); }),
              HasSubstr("Did you mean adam?"));
  EXPECT_THAT(message_of([] { Optimizer({.name = "sgd", .lr = NAN}, Optimizer::Part::kSparse); }),
              HasSubstr("--sparse-lr"));
}

}  // namespace
}  // namespace shoal
