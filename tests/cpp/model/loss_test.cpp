#include "model/loss.h"

#include "support/helpers.h"

namespace shoal {
namespace {

TEST(Loss, StaysFiniteForAnyLogit) {
  EXPECT_FLOAT_EQ(logistic_loss(-1e30F, 1), 1e30F);
  EXPECT_FLOAT_EQ(logistic_loss(1e30F, 1), 0);
  EXPECT_FLOAT_EQ(sigmoid(-1e30F), 0);
  EXPECT_FLOAT_EQ(sigmoid(1e30F), 1);
}

}  // namespace
}  // namespace shoal
