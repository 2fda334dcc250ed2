// How many rows a plan allows in a tile.

#include "graph/catalog.h"
#include "operators/network.h"
#include "support/helpers.h"

namespace shoal {
namespace {

TEST(Plan, GivesBuiltInModelsWholeTilesAtTheSizesOfTheBenchmarks) {
  for (ModelOptions options : {ModelOptions{.dim = 8, .hidden = {256, 128}}, {.dim = 16, .hidden = {400, 400, 400}}}) {
    ModelInputs inputs{.graph = {.dense = 13, .tables = {static_cast<std::size_t>(options.dim)}},
                       .histories = {{.field = 26, .candidate = 0}},
                       .labels = {{}, {}},
                       .sides = {{{{.fields = {1}, .sequences = {{26, 50}}}, {.fields = {0}}}}}};
    inputs.graph.fields.resize(27);
    inputs.graph.fields.back().is_list = true;
    for (const CatalogEntry& entry : catalog()) {
      options.name = entry.name;
      EXPECT_EQ(Network(build_graph(options, inputs)).plan().most_tile_rows(), Tile::kMostRows) << entry.name;
    }
  }
}

TEST(Plan, GivesWideGraphsShorterTiles) {
  for (const auto [width, rows] : {std::array<std::size_t, 2>{1000, 512}, {10'000, 192}, {100'000, 64}}) {
    Graph graph({.dense = 1, .tables = {1}});
    graph.add(op::Gather{std::vector<std::size_t>(width)}, {graph.add(op::Dense{})});
    EXPECT_EQ(ExecutionPlan(graph).most_tile_rows(), rows);
  }
}

}  // namespace
}  // namespace shoal
