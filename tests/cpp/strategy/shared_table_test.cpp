#include "strategy/shared_table.h"

#include "base/parallel.h"
#include "strategy/shared_layers.h"
#include "support/helpers.h"

namespace shoal {
namespace {

TEST(SharedTable, SumsEachRowsGradientsOverReplicasAndTouchesNoOtherRow) {
  Arena arena;
  const ReplicaGroup group(arena, 1, 3, false);
  const Optimizer adam({.name = "adam", .lr = 1, .beta1 = 0, .beta2 = 0}, Optimizer::Part::kSparse);
  GrowingTable table(arena, {.width = 1, .shards = 3}, adam);
  SharedTable shared(group, table);
  // Without momentum, Adam moves a row by the sign of its summed gradient.
  using Posts = std::vector<std::pair<std::uint64_t, float>>;
  const std::array<std::array<Posts, 3>, 2> steps = {{
      {Posts{{mix(1), 1}, {mix(2), 1}}, Posts{}, Posts{{mix(1), -3}, {mix(3), 1}, {mix(3), 1}}},
      {Posts{}, Posts{{mix(2), 5}}, Posts{}},
  }};
  run_on_threads(3, [&](std::size_t replica) {
    const std::unique_ptr<TableAccessor> accessor = shared.make_accessor(replica);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      std::vector<std::uint64_t> keys;
      for (const auto& post : steps[step][replica]) keys.push_back(post.first);
      const Lookup& lookup = accessor->pull(keys, {step});
      const std::span<float> gradients = accessor->fresh_gradients(lookup);
      for (std::size_t i = 0; i < keys.size(); ++i) gradients[lookup.slots()[i]] += steps[step][replica][i].second;
      group.barrier(replica);
      accessor->update({step}, {});
      group.barrier(replica);
    }
  });
  const auto weight = [&](std::uint64_t id) { return *static_cast<const float*>(shared.find_one(mix(id))); };
  EXPECT_THAT((std::array{weight(1), weight(2), weight(3)}), Pointwise(FloatNear(1e-6), {1, -2, -1}));
  EXPECT_EQ(shared.rows(), 3);
}

TEST(SharedLayers, EveryReplicaSeesTheUpdateFromAllGradients) {
  Arena arena;
  const ReplicaGroup group(arena, 1, 3, false);
  std::vector<float> weights(10'001, 10);
  const SharedLayers layers(group, weights, Optimizer({.name = "sgd", .lr = 1}, Optimizer::Part::kDense));
  run_on_threads(3, [&](std::size_t replica) {
    const std::unique_ptr<LayerAccessor> accessor = layers.make_accessor(replica);
    std::ranges::fill(accessor->fresh_gradients(0), static_cast<float>(replica + 1));
    group.barrier(replica);
    accessor->update({}, {});
    group.barrier(replica);
    EXPECT_THAT(as_vector(layers.weights()), testing::Each(4));
  });
}

}  // namespace
}  // namespace shoal
