#include "model/heads.h"

#include "support/helpers.h"

namespace shoal {
namespace {

TEST(Heads, GradientsAreThoseOfTheLossAndAMissingLabelHasNone) {
  Heads heads = heads_of({{.name = "a", .weight = 2},
                          {.name = "b", .task = Task::kMulticlass, .classes = {"x", "y", "z"}},
                          {.name = "c", .task = Task::kRegression, .weight = 0.5},
                          {.name = "d", .task = Task::kSoftBinary}});
  heads[2].mean = 40;
  heads[2].scale = 10;
  Rows rows({.weighted = true, .label_width = heads.size()});
  rows.resize(2);
  std::ranges::copy(std::vector<float>{1, 2, 55, 0.25, 0, NAN, NAN, 1}, rows.labels.begin());
  std::ranges::copy(std::vector<float>{0.5, 1.5}, rows.weights.begin());

  const std::vector<float> outputs = random_floats(rows.size() * count_outputs(heads), 1);
  std::vector<float> gradients(outputs.size());
  const auto loss_with = [&](std::size_t output, float change) {
    std::vector<float> changed = outputs;
    changed[output] += change;
    double loss = 0;
    add_losses(heads, rows, {0, rows.size()}, changed.data(), 1, loss, gradients.data());
    return loss;
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double slope = (loss_with(i, 0.01F) - loss_with(i, -0.01F)) / 0.02;
    loss_with(i, 0);
    EXPECT_NEAR(gradients[i], slope, 1e-3) << i;
    EXPECT_EQ(gradients[i] == 0, i >= 7 && i < 11) << i;
  }
}

}  // namespace
}  // namespace shoal
