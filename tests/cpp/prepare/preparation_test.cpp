#include <fmt/format.h>
#include <rapidcheck.h>

#include <cmath>
#include <numeric>

#include "data/column_keys.h"
#include "data/schema_inference.h"
#include "files/file_source.h"
#include "prepare/order.h"
#include "prepare/split.h"
#include "prepare/training_data.h"
#include "support/helpers.h"
#include "support/preparing.h"

namespace shoal {
namespace {

std::vector<std::uint64_t> list(const EpochOrder& order, std::uint64_t rows) {
  std::vector<std::uint64_t> positions(rows);
  std::iota(positions.begin(), positions.end(), 0);
  order.to_rows(positions);
  return positions;
}

std::string bytes_of_rows(const Rows& rows) {
  Writer message;
  rows.write(message);
  return message.take();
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

TEST(EpochOrder, FindsThePositionsThatAHostHolds) {
  constexpr std::uint64_t kRows = 2 * EpochOrder::kWindowRows + 1500;
  const RowShard share({3, 5}, 7, 1);
  for (const bool shuffle : {false, true}) {
    const EpochOrder order(kRows, shuffle, 1, 1);
    std::vector<std::uint64_t> want;
    for (std::uint64_t position = 0; const std::uint64_t row : list(order, kRows)) {
      if (row % 7 == 3 || row % 7 == 4) want.push_back(position);
      ++position;
    }
    std::vector<std::uint64_t> got;
    for (std::uint64_t first = 0; first < kRows; first = order.window_of(first).end)
      std::ranges::copy(order.positions_held(order.window_of(first), share), std::back_inserter(got));
    EXPECT_TRUE(got == want);
  }
}

TEST(EpochOrder, ABatchDrawsOnAllOfALargeFile) {
  std::array<int, 4> quarters{};
  for (const std::uint64_t row : list(EpochOrder(4'000'000, true, 0, 1), 1000)) ++quarters.at(row / 1'000'000);
  EXPECT_THAT(quarters, testing::Each(testing::Gt(150)));
}

TEST(EpochOrder, AsksForEachBlockBeforeItsRowsAreDue) {
  constexpr std::uint64_t kRows = 800'000;
  for (const bool shuffle : {false, true}) {
    const EpochOrder order(kRows, shuffle, 1, 1);
    std::vector<bool> is_asked_for(divide_up(kRows, EpochOrder::kBlockRows));
    for (std::uint64_t position = 0, asked = 0; position < kRows; position += 97) {
      for (; asked < order.blocks_due(position, 0); ++asked)
        is_asked_for.at(order.rows_of_block(asked).begin / EpochOrder::kBlockRows) = true;
      std::uint64_t row = position;
      order.to_rows({&row, 1});
      ASSERT_TRUE(is_asked_for[row / EpochOrder::kBlockRows]);
      ASSERT_LE(order.blocks_due(position, 256) - order.first_block(position), 512 + 16);
    }
  }
}

TEST(RandomSplit, HoldsTheFirstRowsOfAPermutation) {
  const Permutation order(100, Random(5, Stream::kSplit));
  const RandomSplit split(100, fraction_of(100, 0.29), 5);
  for (std::uint64_t i = 0; i < 100; ++i) EXPECT_EQ(split.is_held(order(i)), i < 29);
}

TEST(RowAppender, KeepsTheOrderOfReservingWhileTheStoreGrowsAndGoesToDisk) {
  constexpr std::size_t kBlocks = 300;
  constexpr std::size_t kRows = 4000;
  RowStore store({}, {.memory = 3'000'000});
  RowAppender appender(store);
  std::mutex turn;
  parallel_for(kBlocks, 4, [&](std::size_t /*index*/) {
    std::unique_lock lock(turn);
    const std::size_t first = appender.reserve(kRows);
    lock.unlock();
    Rows block;
    block.resize(kRows);
    std::iota(block.labels.begin(), block.labels.end(), static_cast<float>(first));
    appender.write(first, block);
  });
  EXPECT_TRUE(store.is_on_disk());
  Rows all;
  store.read({0, kBlocks * kRows}, all);
  for (std::size_t row = 0; row < all.size(); ++row) ASSERT_EQ(all.labels[row], static_cast<float>(row));
}

TEST(RowStore, GivesTheSameRowsFromMemoryAndFromDisk) {
  EXPECT_TRUE(rc::check([] {
    Rows rows({*rc::gen::inRange<std::size_t>(0, 40), *rc::gen::inRange<std::size_t>(0, 5), *rc::gen::arbitrary<bool>(),
               *rc::gen::arbitrary<bool>()});
    rows.resize(*rc::gen::inRange<std::size_t>(1, 5000));
    for (Buffer<float>* values : {&rows.labels, &rows.dense, &rows.weights})
      std::iota(values->begin(), values->end(), 0.5F);
    for (Buffer<std::uint64_t>* values : {&rows.keys, &rows.tags}) std::iota(values->begin(), values->end(), 7);
    RowStore store(rows.shape(),
                   {.memory = *rc::gen::element<std::uint64_t>(0, rows.size() * rows.bytes(), UINT64_MAX)});
    store.append(rows);
    store.append(rows);
    const auto indices = *rc::gen::container<std::vector<std::uint64_t>>(
        rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, store.size())));
    Rows wanted(rows.shape());
    for (const std::uint64_t index : indices) wanted.append(rows, index % rows.size());
    Rows gathered;
    store.gather(indices, gathered);
    RC_ASSERT(bytes_of_rows(gathered) == bytes_of_rows(wanted));
    store.read({rows.size(), store.size()}, gathered);
    RC_ASSERT(bytes_of_rows(gathered) == bytes_of_rows(rows));
  }));
}

/// Returns rows with two lists, whose lengths and keys follow from the row's number and from `variant`.
Rows rows_with_lists(Range range, std::size_t most_ids, std::uint64_t variant = 0) {
  Rows rows({.list_width = 2});
  rows.resize(range.size());
  std::iota(rows.labels.begin(), rows.labels.end(), static_cast<float>(range.begin));
  for (std::size_t list = 2 * range.begin; list < 2 * range.end; ++list) {
    std::vector<std::uint64_t> keys(1 + mix(list + variant) % most_ids);
    std::iota(keys.begin(), keys.end(), mix(list) + variant);
    rows.set_list(list / 2 - range.begin, list % 2, keys);
  }
  return rows;
}

TEST(RowStore, KeepsListsInTheirOwnBytesWhileThreadsRewriteThem) {
  constexpr std::size_t kRows = 30'000;
  const Rows before = rows_with_lists({0, kRows}, 3);
  const Rows after = rows_with_lists({0, kRows}, 9, 1);
  const Context context;
  const Hosts hosts;
  // Under the second limit, only the lists go to disk, in the middle of the rewrite.
  for (const std::uint64_t limit : {0UL, 4'000'000UL, UINT64_MAX}) {
    RowStore store(before.shape(), {.memory = limit});
    store.append(before);
    rewrite(store, PassContext(4, context, hosts), [](Rows& /*piece*/) {});
    EXPECT_EQ(store.bytes(), kRows * before.bytes() + before.list_keys.size() * sizeof(std::uint64_t));
    EXPECT_EQ(store.is_on_disk(), limit == 0);
    rewrite(store, PassContext(4, context, hosts), [](Rows& piece) {
      const auto first = static_cast<std::size_t>(piece.labels[0]);
      piece = rows_with_lists({first, first + piece.size()}, 9, 1);
    });
    EXPECT_EQ(store.is_on_disk(), limit < UINT64_MAX);
    Rows read;
    store.read({0, kRows}, read);
    EXPECT_TRUE(bytes_of_rows(read) == bytes_of_rows(after));
    const std::vector<std::uint64_t> indices = {kRows - 1, 7, 8, 7, 20'000, 0};
    Rows wanted(after.shape());
    for (const std::uint64_t index : indices) wanted.append(after, index);
    store.gather(indices, read);
    EXPECT_TRUE(bytes_of_rows(read) == bytes_of_rows(wanted));
  }
}

TEST(RowStore, DiscardsNoListThatIsYetToBeRead) {
  constexpr std::size_t kRows = 1000;
  RowStore store({.list_width = 2});
  store.resize(3 * kRows);
  // Each part has about 24 MB of keys, and the second part's come last.
  const auto part = [](std::size_t index) { return Range{index * kRows, (index + 1) * kRows}; };
  for (const std::size_t index : {0, 2, 1}) store.write(part(index).begin, rows_with_lists(part(index), 3000));
  store.discard_before(part(2).begin);
  Rows read;
  store.read(part(2), read);
  EXPECT_TRUE(bytes_of_rows(read) == bytes_of_rows(rows_with_lists(part(2), 3000)));
}

/// Writes rows to a temporary file, and prepares them for training with the options that a test sets.
class Preparing : public testing::Test {
 protected:
  TrainingData prepared(std::string_view train_text, const TrainOptions& options, std::string_view valid_text = "") {
    const FileSource train({scratch_.write("train.csv", train_text)}, {});
    const FileSource valid({scratch_.write("valid.csv", valid_text)}, {});
    const std::optional<Scaler> scaler = scales ? std::nullopt : std::optional(Scaler::none(0));
    return prepare_all({train, valid_text.empty() ? nullptr : &valid, infer_schema(train, options.columns), scaler},
                       options, PassContext(2, {}, Hosts(), options.memory_limit));
  }

  static Rows all(const RowStore& store) {
    Rows rows;
    store.read({0, store.size()}, rows);
    return rows;
  }

  /// Row i has the label 1 if i is a multiple of 10, a time that goes back and forth, and one of 50 users.
  static std::string many_rows() {
    std::string text = "label,when,user\n";
    for (int i = 0; i < 20'000; ++i)
      text += fmt::format("{:d},{}.5,u{}\n", i % 10 == 0, i * 7919 % 20'000 - 500, i / 3 % 50);
    return text;
  }

  bool scales = false;

 private:
  Scratch scratch_;
};

TEST_F(Preparing, RareIdsShareTheUnknownKey) {
  const ColumnKeys keys("id");
  const TrainingData data = prepared("label,id\n0,a\n1,b\n0,a\n1,c\n", {.valid_fraction = 0, .min_count = 2});
  EXPECT_THAT(as_vector(all(data.train).keys), ElementsAre(keys.of("a"), keys.unknown(), keys.of("a"), keys.unknown()));
}

TEST_F(Preparing, ScalingIsFittedOnTheTrainingRowsAlone) {
  scales = true;
  const TrainingData data = prepared("label,x,same,none\n0,0,5,\n1,3,5,\n0,,5,\n", {.columns = {.dense = {"none"}}},
                                     "label,x,same,none\n0,15,6,1\n1,-1e30,5,\n");
  EXPECT_THAT(as_vector(all(data.train).dense), Pointwise(FloatNear(1e-5), {-1, 0, 0, 1, 0, 0, 0, 0, 0}));
  EXPECT_THAT(as_vector(all(data.valid).dense), Pointwise(FloatNear(1e-5), {3, 0, 0, -10, 0, 0}));
}

TEST_F(Preparing, ColumnsThatAStepScalesAreNotScaledAgain) {
  scales = true;
  const TrainingData data = prepared("label,x,y\n0,10,0\n1,30,3\n0,,\n",
                                     {.columns = {.preprocess = {{"min-max", {"x"}}}}}, "label,x,y\n0,50,0\n");
  EXPECT_THAT(as_vector(all(data.train).dense), Pointwise(FloatNear(1e-5), {0, -1, 1, 1, 0, 0}));
  EXPECT_THAT(as_vector(all(data.valid).dense), Pointwise(FloatNear(1e-5), {2, -1}));
}

TEST_F(Preparing, PositionsAmongKnotsFollowTheDenseColumns) {
  const TrainingData data = prepared("label,x,same,none\n0,-2,5,\n1,10,5,\n0,,5,\n1,0,5,\n",
                                     {.columns = {.dense = {"x", "same", "none"}}, .model = {.knots = 4}},
                                     "label,x,same,none\n0,2.5,6,1\n1,-1e30,,\n0,11,4,\n");
  EXPECT_THAT(data.preprocessor.knots.values, ElementsAre(ElementsAre(-2, 0, 10), ElementsAre(5), ElementsAre()));
  EXPECT_EQ(as_vector(all(data.train).dense),
            (std::vector<float>{-2, 5, 0, 1, 1, 0, 10, 5, 0, 3, 1, 0, 0, 5, 0, 0, 1, 0, 0, 5, 0, 2, 1, 0}));
  EXPECT_EQ(as_vector(all(data.valid).dense),
            (std::vector<float>{2.5, 6, 1, 2.25, 1, 0, -1e30F, 0, 0, 1, 0, 0, 11, 4, 0, 3, 1, 0}));

  Writer message;
  Preprocessor{.scaler = Scaler::none(3), .knots = data.preprocessor.knots}.write(message);
  Reader items(message.bytes());
  EXPECT_EQ(Preprocessor::read(data.schema, items).knots.values, data.preprocessor.knots.values);
  EXPECT_TRUE(items.rest().empty());
}

TEST_F(Preparing, AStratifiedSplitKeepsTheShareOfEachClass) {
  const TrainingData data = prepared(many_rows(), {.valid_fraction = 0.25, .split = "stratified"});
  EXPECT_EQ(data.valid_rows, 5000);
  Rows valid;
  data.valid.read({0, data.valid.size()}, valid);
  EXPECT_EQ(std::ranges::count(valid.labels, 1), 500);
}

TEST_F(Preparing, ASplitByGroupKeepsEachOnOneSide) {
  const TrainingData data =
      prepared(many_rows(), {.valid_fraction = 0.2, .split = "group:user", .memory_limit = 1U << 30U});
  const Rows held = all(data.valid);
  const std::set users(held.keys.begin(), held.keys.end());
  EXPECT_EQ(users.size(), 10);
  for (const std::uint64_t user : all(data.train).keys) ASSERT_FALSE(users.contains(user));
}

TEST_F(Preparing, ASplitByTimeHoldsOutTheLatest) {
  const Rows latest = all(prepared(many_rows(), {.split = "time:when"}).valid);
  EXPECT_EQ(latest.size(), 2000);
  EXPECT_EQ(*std::min_element(latest.dense.begin(), latest.dense.end()), 17'500.5);
  EXPECT_THAT(
      as_vector(all(prepared("label,x\n0,4\n1,3\n0,2\n1,1\n", {.valid_fraction = 0.5, .split = "time"}).valid).dense),
      ElementsAre(2, 1));
  EXPECT_THAT(message_of([&] { prepared("label,x\n0,4\n1,4\n", {.valid_fraction = 0.5, .split = "time:x"}); }),
              HasSubstr("one value"));
}

TEST_F(Preparing, OnlyTheNegativesOfTheTrainingRowsAreThinned) {
  const TrainingData whole = prepared(many_rows(), {});
  const TrainingData thin = prepared(many_rows(), {.keep_negatives = 0.25});
  const auto count = [](const RowStore& store, float label) {
    const Rows rows = all(store);
    return static_cast<double>(std::count(rows.labels.begin(), rows.labels.end(), label));
  };
  EXPECT_EQ(bytes_of_rows(all(thin.valid)), bytes_of_rows(all(whole.valid)));
  EXPECT_EQ(count(thin.train, 1), count(whole.train, 1));
  EXPECT_NEAR(count(thin.train, 0) / count(whole.train, 0), 0.25, 0.01);
  EXPECT_NEAR(thin.labels[0].rate(1, 0.25), whole.labels[0].rate(1), 0.005);
}

}  // namespace
}  // namespace shoal
