#include <map>
#include <random>
#include <set>

#include "embedding/gradient_sums.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// Trains a table of one weight a row, to which each step adds 1, so that a weight counts the steps that had its key.
struct CountingTable {
  explicit CountingTable(const TableOptions& options, double rate = 1)
      : sgd({.name = "sgd", .lr = rate}, Optimizer::Part::kSparse),
        table(arena, {.width = 1, .policy = TablePolicy(options)}, sgd),
        pending(arena, {.width = 0, .policy = table.policy().for_pending()}, sgd) {
    if (options.admit_after > 1) table.pending = &pending;
    table.evictions = &evictions;
  }

  void step(const std::vector<std::uint64_t>& ids) {
    const float gradient = -1;
    sums.reset();
    for (const std::uint64_t id : ids) sums.add(mix(id), &gradient);
    sums.apply(table, {steps++});
  }

  std::optional<float> weight(std::uint64_t id) const {
    const void* row = table.find_one(mix(id));
    float value = 0;
    if (row != nullptr) table.shape().read(row, 1, &value);
    return row != nullptr ? std::optional(value) : std::nullopt;
  }

  std::size_t rows() const { return table.rows({0, table.shards()}); }

  std::map<std::uint64_t, float> snapshot() {
    std::map<std::uint64_t, float> all;
    table.read_snapshot(ReadMode::kAll, [&](const Page& page) {
      for (std::size_t i = 0; i < page.keys.size(); ++i) all[page.keys[i]] = page.weights[i * table.format().values()];
    });
    return all;
  }

  Arena arena;
  Optimizer sgd;
  GrowingTable table;
  GrowingTable pending;
  std::atomic<std::uint64_t> evictions = 0;
  GradientSums sums{1};
  std::uint64_t steps = 0;
};

TEST(TablePolicy, AnIdIsAdmittedOnceEnoughBatchesHaveHadIt) {
  CountingTable own({.admit_after = 3});
  own.step({1, 1, 1, 1, 2});
  own.step({1, 2});
  EXPECT_EQ(own.rows(), 0);
  own.step({2, 3});
  EXPECT_EQ(own.rows(), 1);
  EXPECT_EQ(own.weight(2), 1);
}

TEST(TablePolicy, ACapHoldsAfterEveryStepAndNoRowIsLostUncounted) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded on purpose
  for (const char* evict : {"age", "frequency"}) {
    for (const std::int64_t cap : {1, 7, 300, 5000}) {
      CountingTable own({.cap = cap, .evict = evict});
      std::size_t joined = 0;
      for (int step = 0; step < 100; ++step) {
        std::vector<std::uint64_t> ids(random() % 500);
        for (std::uint64_t& id : ids) id = random() % (1 + random() % 50'000);
        std::set<std::uint64_t> absent;
        std::ranges::copy_if(ids, std::inserter(absent, absent.end()),
                             [&](std::uint64_t id) { return !own.weight(id); });
        own.step(ids);
        for (const std::uint64_t id : absent) joined += own.weight(id) ? 1 : 0;
        ASSERT_LE(own.rows(), cap);
        ASSERT_EQ(own.rows() + own.evictions, joined);
      }
      EXPECT_GT(own.evictions, 0) << evict << " " << cap;
    }
  }
}

TEST(TablePolicy, AgeEvictsTheLongestUnusedAndFrequencyTheLeastUsed) {
  for (const std::string evict : {"age", "frequency"}) {
    CountingTable own({.cap = 2, .evict = evict});
    for (const std::uint64_t id : {1, 1, 1, 2, 3}) own.step({id});
    EXPECT_EQ(own.weight(1), evict == "age" ? std::nullopt : std::optional(3.0F));
    EXPECT_EQ(own.weight(2).has_value(), evict == "age");
    EXPECT_EQ(own.weight(3), 1);
  }
}

TEST(TablePolicy, ASnapshotKeepsTheRowsThatAreEvictedAfterIt) {
  CountingTable own({.cap = 100});
  for (std::uint64_t round = 0; round < 20; ++round) {
    own.table.take_snapshot();
    const std::map<std::uint64_t, float> expected = own.snapshot();
    ASSERT_EQ(expected.size(), own.rows());
    for (std::uint64_t id = 0; id < 70; ++id) own.step({round * 50 + id, id % 9});
    ASSERT_EQ(own.snapshot(), expected);
  }
}

TEST(TablePolicy, UpdatesTooSmallForSixteenBitsStillAddUp) {
  // From 2 on, half a unit in the last place is about 0.001.
  CountingTable own({.fp16 = true}, 0.0002);
  for (int step = 0; step < 20'000; ++step) own.step({1});
  EXPECT_NEAR(*own.weight(1), 4, 0.2);
}

}  // namespace
}  // namespace shoal
