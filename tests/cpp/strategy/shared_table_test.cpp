#include "strategy/shared_table.h"

#include "base/parallel.h"
#include "strategy/shared_layers.h"
#include "support/helpers.h"

namespace shoal {
namespace {

TEST(SharedTable, SumsEachRowsGradientsOverLanesAndTouchesNoOtherRow) {
  Arena arena;
  const Group group(arena, 1, 3, false);
  SharedTable shared(group, {.width = 1},
                     Optimizer({.name = "adam", .lr = 1, .beta1 = 0, .beta2 = 0}, Optimizer::Part::kSparse));
  // Without momentum, Adam moves a row by the sign of its summed gradient.
  using Posts = std::vector<std::pair<std::uint64_t, float>>;
  const std::array<std::array<Posts, 3>, 2> steps = {{
      {Posts{{mix(1), 1}, {mix(2), 1}}, Posts{}, Posts{{mix(1), -3}, {mix(3), 1}, {mix(3), 1}}},
      {Posts{}, Posts{{mix(2), 5}}, Posts{}},
  }};
  run_on_threads(3, [&](std::size_t lane) {
    SharedTable::Port port(shared, lane);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      std::vector<std::uint64_t> keys;
      for (const auto& post : steps[step][lane]) keys.push_back(post.first);
      const Lookup& lookup = port.pull(keys);
      for (std::size_t i = 0; i < keys.size(); ++i) port.gradients()[lookup.slots()[i]] += steps[step][lane][i].second;
      group.barrier(lane);
      port.update(step);
      group.barrier(lane);
    }
  });
  std::array<const float*, 3> rows{};
  shared.table().find(std::array{mix(1), mix(2), mix(3)}, rows.data());
  EXPECT_THAT((std::array{*rows[0], *rows[1], *rows[2]}), Pointwise(FloatNear(1e-6), {1, -2, -1}));
  EXPECT_EQ(shared.table().rows(0) + shared.table().rows(1) + shared.table().rows(2), 3);
}

TEST(SharedLayers, EveryLaneSeesTheUpdateFromAllGradients) {
  Arena arena;
  const Group group(arena, 1, 3, false);
  const SharedLayers layers(group, std::vector<float>(10'001, 10),
                            Optimizer({.name = "sgd", .lr = 1}, Optimizer::Part::kDense));
  run_on_threads(3, [&](std::size_t lane) {
    std::fill_n(layers.fresh_gradients(lane), 10'001, static_cast<float>(lane + 1));
    group.barrier(lane);
    layers.update(lane, 0);
    group.barrier(lane);
    EXPECT_THAT(as_vector(layers.weights()), testing::Each(4));
  });
}

}  // namespace
}  // namespace shoal
