#include <cmath>
#include <numeric>

#include "data/order.h"
#include "data/rare_ids.h"
#include "data/roles.h"
#include "data/text_source.h"
#include "data/training_data.h"
#include "support/helpers.h"

namespace shoal {
namespace {

std::vector<std::uint64_t> list(const EpochOrder& order, std::uint64_t rows) {
  std::vector<std::uint64_t> positions(rows);
  for (std::uint64_t i = 0; i < rows; ++i) positions[i] = order[i];
  return positions;
}

Rows with_keys(const std::vector<std::uint64_t>& keys) {
  Rows rows(0, 1);
  rows.resize(keys.size());
  std::fill(rows.labels.begin(), rows.labels.end(), 0);
  std::copy(keys.begin(), keys.end(), rows.keys.begin());
  return rows;
}

TEST(EpochOrder, HasEveryRowOnce) {
  for (const std::uint64_t rows : {1, 2, 1023, 1024, 5000, 600'001}) {
    std::vector<int> uses(rows);
    for (const std::uint64_t row : list(EpochOrder(rows, true, 3, 1), rows)) ++uses.at(row);
    EXPECT_EQ(std::count(uses.begin(), uses.end(), 1), rows);
  }
}

TEST(EpochOrder, FollowsTheSeedAndTheEpochAlone) {
  const auto order = list(EpochOrder(100, true, 3, 1), 100);
  EXPECT_EQ(order, list(EpochOrder(100, true, 3, 1), 100));
  EXPECT_NE(order, list(EpochOrder(100, true, 3, 2), 100));
  EXPECT_NE(order, list(EpochOrder(100, true, 4, 1), 100));
  EXPECT_THAT(list(EpochOrder(4, false, 3, 1), 4), ElementsAre(0, 1, 2, 3));
}

TEST(EpochOrder, ABatchDrawsOnAllOfALargeFile) {
  std::array<int, 4> quarters{};
  for (const std::uint64_t row : list(EpochOrder(4'000'000, true, 0, 1), 1000)) ++quarters.at(row / 1'000'000);
  EXPECT_THAT(quarters, testing::Each(testing::Gt(150)));
}

TEST(HoldOut, SplitsTheRowsAndKeepsTheirOrder) {
  std::vector<std::uint64_t> all(100);
  std::iota(all.begin(), all.end(), 0);
  Rows rest = with_keys(all);
  const Rows held = hold_out(rest, fraction_of(100, 0.29), 5);
  EXPECT_EQ(held.size(), 29);
  std::vector<std::uint64_t> merged;
  std::merge(rest.keys.begin(), rest.keys.end(), held.keys.begin(), held.keys.end(), std::back_inserter(merged));
  EXPECT_EQ(merged, all);
}

TEST(RareIds, ShareTheUnknownKey) {
  Rows rows = with_keys({mix(1), mix(2), mix(1), mix(3)});
  merge_rare_ids(rows, std::array<std::uint64_t, 1>{99}, 2, 2, {});
  EXPECT_THAT(as_vector(rows.keys), ElementsAre(mix(1), 99, mix(1), 99));
}

TEST(Scaling, IsFittedOnTheTrainingRowsAlone) {
  const Scratch scratch;
  const TextSource train({scratch.write("train.csv", "label,x,same,none\n0,0,5,\n1,3,5,\n0,,5,\n")}, {});
  const TextSource valid({scratch.write("valid.csv", "label,x,same,none\n0,15,6,1\n1,-1e30,5,\n")}, {});
  const TrainingData data = prepare({train, &valid, infer_schema(train, {.dense = {"none"}})}, {}, 1, {});
  EXPECT_THAT(as_vector(data.train.dense), Pointwise(FloatNear(1e-5), {-1, 0, 0, 1, 0, 0, 0, 0, 0}));
  EXPECT_THAT(as_vector(data.valid.dense), Pointwise(FloatNear(1e-5), {3, 0, 0, -10, 0, 0}));
}

}  // namespace
}  // namespace shoal
