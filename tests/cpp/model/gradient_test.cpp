#include "model/catalog.h"
#include "model/loss.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// The options and input sizes of one model whose gradients are checked.
struct Case {
  const char* name;
  std::size_t dense;
  std::size_t sparse;
  ModelOptions options;
  std::size_t slots = 1;  ///< The first sparse column has this many.
};

/// Runs the check of gradients once for each `Case`.
class ModelGradients : public testing::TestWithParam<Case> {};

INSTANTIATE_TEST_SUITE_P(
    Models, ModelGradients,
    testing::Values(Case{"Both", 2, 3, {.dim = 5, .hidden = {9, 4, 6}}},
                    Case{"Dropout", 2, 3, {.dim = 8, .hidden = {12, 7}, .dropout = 0.3}},
                    Case{"SeveralIds", 1, 2, {.dim = 3, .hidden = {7}}, 4}, Case{"DenseOnly", 3, 0, {.hidden = {5}}},
                    Case{"SparseOnly", 0, 2, {.dim = 1, .hidden = {5}}}, Case{"Lr", 2, 3, {.name = "lr"}},
                    Case{"FmWithSums", 2, 3, {.name = "fm", .dim = 3, .pooling = "sum"}, 3},
                    Case{"Fnn", 2, 3, {.name = "fnn", .dim = 3, .hidden = {6}, .activation = "sigmoid"}},
                    Case{
                        "Pnn", 2, 3, {.name = "pnn", .dim = 3, .hidden = {6}, .activation = "tanh", .product = "both"}},
                    Case{"WideAndDeep",
                         2,
                         3,
                         {.name = "wide-and-deep", .dim = 3, .hidden = {6, 5}, .dropout = 0.2, .activation = "silu"}},
                    Case{"Dcn", 2, 2, {.name = "dcnv2", .dim = 3, .hidden = {6}, .activation = "tanh"}},
                    Case{"Dlrm", 2, 3, {.name = "dlrm", .dim = 3, .hidden = {6}, .activation = "tanh", .bottom = {4}}},
                    Case{"BatchNorm", 2, 3, {.dim = 3, .hidden = {9, 7}, .activation = "tanh", .batch_norm = true}}),
    [](const auto& each) { return each.param.name; });

TEST_P(ModelGradients, AgreeWithFiniteDifferences) {
  constexpr std::size_t kRows = 6;
  constexpr std::size_t kIds = 5;
  const Case& shape = GetParam();
  Schema schema{.columns = std::vector<Column>(shape.dense, {"x", Role::kDense})};
  schema.columns.resize(shape.dense + shape.sparse, {"id", Role::kSparse});
  if (shape.slots > 1) schema.columns[shape.dense] = {.name = "ids", .role = Role::kMulti, .slots = shape.slots};
  const auto network = make_network(shape.options, schema);
  const auto pass = network->make_runner(Precision::kFp32);
  std::vector<float> weights = random_floats(network->layout().size(), 1);
  std::vector<float> table = random_floats(kIds * network->table_width(), 2);
  for (float& weight : weights) weight /= 2;
  const std::vector<float> dense = random_floats(kRows * shape.dense, 3);
  std::vector<std::uint32_t> slots(kRows * schema.shape().key_width);
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i] = mix(i) % kIds;
  const std::vector<std::uint64_t> keys(slots.begin(), slots.end());  // Id 0 is padding, after a column's first slot.
  const std::array<std::uint32_t, kRows> places = {10, 11, 12, 13, 14, 15};
  const Tile tile{{dense.data(), kRows, shape.dense, shape.dense},
                  slots.data(),
                  keys.data(),
                  table.data(),
                  DropoutSeeds{Random(4, Stream::kDropout), places.data()}};

  std::array<float, kRows> logit_gradients{};
  const auto loss = [&] {
    std::array<float, kRows> logits{};
    pass->forward(weights.data(), tile, logits.data());
    double sum = 0;
    for (std::size_t i = 0; i < kRows; ++i) {
      const auto label = static_cast<float>(i % 2);
      sum += logistic_loss(logits[i], label);
      logit_gradients[i] = sigmoid(logits[i]) - label;
    }
    return sum;
  };
  loss();
  std::vector<float> gradients(weights.size());
  std::vector<float> table_gradients(table.size());
  pass->backward(weights.data(), tile, logit_gradients.data(), gradients.data(), table_gradients.data());

  const auto slope = [&](float& value) {
    constexpr float kStep = 0x1p-10F;
    value += kStep;
    const double above = loss();
    value -= 2 * kStep;
    const double below = loss();
    value += kStep;
    return (above - below) / (2 * kStep);
  };
  for (const Parameter& parameter : network->layout().parameters()) {
    if (parameter.kind == Parameter::Kind::kStatistic) continue;
    float largest = 0;
    for (std::size_t i = parameter.offset; i < parameter.offset + parameter.size; ++i) {
      EXPECT_NEAR(gradients[i], slope(weights[i]), 2e-3) << parameter.name << " " << i - parameter.offset;
      largest = std::max(largest, std::abs(gradients[i]));
    }
    EXPECT_TRUE(parameter.size == 0 || largest > 0.02) << parameter.name << " is not put to the test";
  }
  for (std::size_t i = 0; i < table.size(); ++i)
    EXPECT_NEAR(table_gradients[i], slope(table[i]), 2e-3) << "table " << i;
}

TEST(Loss, StaysFiniteForAnyLogit) {
  EXPECT_FLOAT_EQ(logistic_loss(-1e30F, 1), 1e30F);
  EXPECT_FLOAT_EQ(logistic_loss(1e30F, 1), 0);
  EXPECT_FLOAT_EQ(sigmoid(-1e30F), 0);
  EXPECT_FLOAT_EQ(sigmoid(1e30F), 1);
}

}  // namespace
}  // namespace shoal
