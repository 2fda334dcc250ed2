#include <rapidcheck.h>

#include "base/key_index.h"
#include "embedding/frozen_table.h"
#include "embedding/lookup.h"
#include "support/helpers.h"

namespace shoal {
namespace {

GrowingTable make_table(Arena& arena, std::size_t shards, std::uint64_t seed = 1) {
  return {arena, {3, shards, seed, 0.5F}, Optimizer({.name = "adam"}, Optimizer::Part::kSparse)};
}

template <typename Growing>
float* insert(Growing&& table, std::uint64_t key) {
  return static_cast<float*>(table.insert(key));
}

/// Row i of `keys` holds i, and no other key has a row.
void expect_rows(const EmbeddingTable& table, const std::vector<std::uint64_t>& keys) {
  std::vector<const void*> rows(keys.size());
  table.find(keys, rows.data());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    ASSERT_NE(rows[i], nullptr);
    ASSERT_EQ(static_cast<const float*>(rows[i])[2], i);
    ASSERT_EQ(table.find_one(keys[i] ^ 1U << 20U), nullptr);
  }
}

TEST(Tables, HoldEveryKeyAsTheyGrowAndWhenFrozen) {
  // Besides random keys: the extremes, and some that differ in one half only.
  std::vector<std::uint64_t> keys = {0, 1, 2, 3, UINT64_MAX, UINT64_MAX - 1, 1ULL << 32U, 2ULL << 32U};
  for (std::uint64_t i = 1; i <= 100'000; ++i) keys.push_back(mix(i));
  for (const std::size_t shards : {1, 3}) {
    Arena arena;
    GrowingTable table = make_table(arena, shards);
    for (std::size_t i = 0; i < keys.size(); ++i) insert(table, keys[i])[2] = static_cast<float>(i);
    expect_rows(table, keys);

    std::vector<FrozenTable::Part> parts;
    for (std::size_t i = 0; i < shards; ++i) {
      std::size_t cursor = 0;
      PageBuffer page;
      parts.push_back(FrozenTable::collect(table.rows(i), table.shape(), [&] {
        return table.sorted_rows({i, i + 1}, cursor, page, 0);
      }));
    }
    const FrozenTable frozen(table.shape(), parts);
    expect_rows(frozen, keys);
    EXPECT_EQ(frozen.rows(), keys.size());
    for (std::size_t i = 0; i < shards; ++i)
      EXPECT_TRUE(FrozenTable::is_valid_part(frozen.parts()[i].keys, i, {shards}));
  }
}

TEST(Tables, GiveTheirRowsInTheOrderOfTheKeysAPageAtATime) {
  for (const std::uint64_t count : {0, 1, 300'000}) {
    std::vector<std::uint64_t> keys;
    keys.reserve(count);
    // The first and the last keys crowd the ends of the index, and wrap round it.
    for (std::uint64_t i = 0; i < count; ++i) keys.push_back(i < 40 ? i - 20 : mix(i));
    Arena arena;
    GrowingTable table = make_table(arena, 1);
    for (const std::uint64_t key : keys) insert(table, key)[2] = static_cast<float>(key % 1000);

    std::vector<std::uint64_t> seen;
    PageBuffer buffer;
    for (std::size_t cursor = 0; seen.size() < count;) {
      const auto [page, weights] = table.sorted_rows({0, 1}, cursor, buffer, 0);
      ASSERT_LT(page.size(), 150'000);
      for (std::size_t i = 0; i < page.size(); ++i) ASSERT_EQ(weights[i * 3 + 2], page[i] % 1000);
      seen.insert(seen.end(), page.begin(), page.end());
    }
    std::sort(keys.begin(), keys.end());
    EXPECT_EQ(seen, keys);
  }
}

TEST(Tables, ANewRowDependsOnTheSeedAndTheKeyAlone) {
  Arena arena;
  GrowingTable one = make_table(arena, 1);
  GrowingTable other = make_table(arena, 4);
  other.insert(5);
  const float first = insert(one, 77)[0];
  EXPECT_EQ(insert(other, 77)[0], first);
  EXPECT_NE(insert(one, 78)[0], first);
  EXPECT_NE(insert(make_table(arena, 1, 2), 77)[0], first);
}

TEST(UniqueKeys, AgreesWithAKeyIndexEvenIfKeysCollide) {
  UniqueKeys distinct;
  EXPECT_EQ(distinct.find(1), UniqueKeys::kAbsent);
  EXPECT_TRUE(rc::check([&](const std::vector<std::uint8_t>& ids, bool collide) {
    const auto key_of = [&](std::uint64_t id) { return collide ? ~id : mix(id); };
    std::vector<std::uint64_t> keys(ids.size());
    std::ranges::transform(ids, keys.begin(), key_of);
    const KeyIndex index(keys);
    distinct.assign(keys);
    RC_ASSERT(distinct.firsts().size() == index.size());
    for (std::size_t i = 0; i < keys.size(); ++i) RC_ASSERT(distinct.numbers()[i] == index.find(keys[i]));
    for (std::size_t i = 0; i < index.size(); ++i) RC_ASSERT(keys[distinct.firsts()[i]] == index.keys()[i]);
    for (std::uint64_t id = 0; id < 256; ++id) RC_ASSERT(distinct.find(key_of(id)) == index.find(key_of(id)));
  }));
}

TEST(Lookup, HoldsEachKeyOnceGroupedByShard) {
  std::vector<std::uint64_t> keys(500);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = mix(i % 60);
  Lookup lookup;
  lookup.set_keys(keys, {3});
  ASSERT_EQ(lookup.keys().size(), 60);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::uint32_t slot = lookup.slots()[i];
    EXPECT_EQ(lookup.keys()[slot], keys[i]);
    EXPECT_GE(slot, lookup.shard_starts()[Sharding{3}.of(keys[i])]);
    EXPECT_LT(slot, lookup.shard_starts()[Sharding{3}.of(keys[i]) + 1]);
  }
}

TEST(Lookup, AnUnseenIdGetsItsColumnsSharedRowOrZeros) {
  Arena arena;
  GrowingTable table = make_table(arena, 2);
  insert(table, mix(1))[0] = 10;
  insert(table, mix(100))[0] = 20;
  Lookup lookup;
  lookup.fetch_for_scoring(table, std::array{mix(1), mix(2), mix(3), mix(2)}, std::array{mix(100), mix(200)},
                           [](std::size_t place) { return place % 2; });
  std::vector<float> firsts;
  for (const std::size_t slot : lookup.slots()) firsts.push_back(lookup.weights()[slot * 3]);
  EXPECT_THAT(firsts, ElementsAre(10, 0, 20, 0));
}

}  // namespace
}  // namespace shoal
