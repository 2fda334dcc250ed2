#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "data/schema_inference.h"
#include "files/file_source.h"
#include "prepare/folds.h"
#include "prepare/joins.h"
#include "prepare/target_statistics.h"
#include "support/helpers.h"
#include "support/preparing.h"

namespace shoal {
namespace {

/// One generated row of a log, as the tests of statistics write it.
struct Visit {
  int click;
  std::optional<float> watch;
  int kind;
  int user;
  int page;
  int day;
  float weight;
};

std::vector<Visit> visits(std::size_t count, std::uint64_t seed = 0, int users = 40) {
  std::vector<Visit> all;
  for (std::size_t i = 0; i < count; ++i) {
    const Random random = Random(seed, Stream::kSynth).at(i);
    const auto below = [&](int index, int limit) { return static_cast<int>(random.uniform(index) * limit); };
    all.push_back({below(0, 3) == 0 ? 1 : 0, below(1, 4) == 0 ? std::nullopt : std::optional<float>(below(2, 100)),
                   below(3, 3), below(4, users), below(5, 5), below(6, 30), static_cast<float>(1 + below(7, 4))});
  }
  return all;
}

/// Prepares visits with statistics, and reads their inputs back as they were before scaling.
class Counting : public testing::Test {
 protected:
  Counting() {
    options.valid_fraction = 0;
    options.model.statistics = {"user"};
    options.columns = {.label = "click", .sparse = {"user", "page"}, .ignore = {"watch", "kind", "day", "weight"}};
  }

  void prepare_visits(const std::vector<Visit>& all, const StorageLimits& limits = {}, std::size_t threads = 1) {
    std::string text = "click,watch,kind,user,page,day,weight\n";
    for (const auto& [click, watch, kind, user, page, day, weight] : all)
      text += fmt::format("{},{},{},{},{},{},{}\n", click, watch ? fmt::to_string(*watch) : "", kind, user, page, day,
                          weight);
    const FileSource source({scratch_.write("visits.csv", text)}, {});
    TrainingSources sources{.train = source, .schema = infer_schema(source, options.columns)};
    if (sources.schema.labels.size() > 1) {
      set_tasks(sources.schema.labels, "binary,regression,multiclass");
      sources.schema.labels[2].classes = {"0", "1", "2"};
    }
    sources.earlier_statistics = earlier;
    PassContext passes(threads, context_, hosts_);
    passes.limits = limits;
    const TrainingData data = prepare_all(sources, options, passes);
    statistics = data.preprocessor.statistics;
    data.train.read({0, data.train.size()}, train);
    data.valid.read({0, data.valid.size()}, valid);
    folds = Folds(options, {data.train, data.share, data.train_rows, passes}).of(train, 0);
  }

  Standardization scaling_of(std::size_t input) const {
    const std::size_t inputs = statistics->rates.inputs();
    return statistics->all[input / inputs].scaling[input % inputs];
  }

  double unscaled(const Rows& rows, std::size_t row, std::size_t input) const {
    const auto [mean, factor] = scaling_of(input);
    return rows.dense[row * rows.dense_width + input] / factor + mean;
  }

  static std::uint64_t user_of(const Rows& rows, std::size_t row) { return rows.keys[row * rows.key_width]; }

  /// Returns the weight of the training rows that have `user` and are `seen`, and the weighted sum of their `value`.
  template <typename Seen, typename Value>
  std::pair<double, double> sums(std::uint64_t user, const Seen& seen, const Value& value) const {
    std::pair<double, double> total;
    for (std::size_t row = 0; row < train.size(); ++row) {
      const double own = value(train.labels_of(row));
      if (user_of(train, row) != user || !seen(row) || std::isnan(own)) continue;
      const double weight =
          (train.weighted ? train.weights[row] : 1) / (train.labels_of(row)[0] == 0 ? options.keep_negatives : 1);
      total = {total.first + weight, total.second + weight * own};
    }
    return total;
  }

  /// Checks a row's inputs for the user against the manual's formulas.
  template <typename Seen>
  void expect_formulas(const Rows& rows, std::size_t row, double share, const Seen& seen) const {
    const std::uint64_t user = user_of(rows, row);
    const double count = sums(user, seen, [](auto /*labels*/) { return 0; }).first;
    EXPECT_NEAR(unscaled(rows, row, 0), std::log1p(share * count), 1e-4);
    for (std::size_t input = 1; const LabelRates::Rate& rate : statistics->rates.rates) {
      const auto [n, p] = sums(user, seen, [&](std::span<const float> labels) -> double {
        const float label = labels[rate.label];
        if (rate.of_class >= 0) return label == static_cast<float>(rate.of_class) ? 1 : 0;
        return (label - rate.standardization.mean) * rate.standardization.factor;
      });
      const double prior = rate.prior;
      const double wanted = rate.is_logit ? std::log((p + prior) / (n - p + 1 - prior)) : (p + prior) / (n + 1);
      EXPECT_NEAR(unscaled(rows, row, input++), wanted, 1e-4);
    }
  }

  void expect_formulas(bool is_in_time) const {
    for (std::size_t row = 0; row < train.size(); ++row) {
      expect_formulas(train, row, 1, [&](std::size_t other) {
        return is_in_time ? folds[other] < folds[row] : folds[other] != folds[row];
      });
    }
    for (std::size_t row = 0; row < valid.size(); ++row)
      expect_formulas(valid, row, 0.9, [](std::size_t /*other*/) { return true; });
  }

  std::vector<double> inputs_of(std::size_t row) const { return {unscaled(train, row, 0), unscaled(train, row, 1)}; }

  /// Returns the bytes of all that counting has made.
  std::string results() const {
    Writer message;
    statistics->write(message);
    return message.put_array(std::span(train.dense.data(), train.dense.size())).take();
  }

  TrainOptions options;
  std::shared_ptr<const TargetStatistics> earlier;
  std::shared_ptr<const TargetStatistics> statistics;
  Rows train;
  Rows valid;
  std::vector<std::uint8_t> folds;

 private:
  Scratch scratch_;
  Context context_;
  Hosts hosts_;
};

TEST_F(Counting, TrainingRowsSeeTheOtherFoldsAndValidationRowsSeeAll) {
  options.valid_fraction = 0.2;
  prepare_visits(visits(500));
  expect_formulas(false);
  for (std::uint8_t fold = 0; fold < 10; ++fold) EXPECT_EQ(std::ranges::count(folds, fold), 40);
  EXPECT_FLOAT_EQ(statistics->rates.rates[0].prior, static_cast<float>(std::ranges::count(train.labels, 1)) / 400);
}

TEST_F(Counting, EachLabelHasItsRatesWithWeightsAndMissingLabels) {
  options.valid_fraction = 0.2;
  options.columns = {.label = "click,watch,kind", .sparse = {"user", "page"}, .ignore = {"day"}, .weight = "weight"};
  prepare_visits(visits(300));
  ASSERT_EQ(statistics->width(), 1 + 1 + 1 + 3);
  expect_formulas(false);
  EXPECT_NEAR(statistics->rates.rates[1].standardization.mean, 50, 6);
  EXPECT_NEAR(1 / statistics->rates.rates[1].standardization.factor, 29, 3);
}

TEST_F(Counting, ANegativeThatIsKeptStandsForThoseLeftOut) {
  options.keep_negatives = 0.25;
  prepare_visits(visits(1000));
  expect_formulas(false);
  EXPECT_NEAR(statistics->rates.rates[0].prior, 1.0 / 3, 0.05);
}

TEST_F(Counting, ARowsOwnLabelDoesNotChangeItsInputs) {
  std::vector<Visit> all = visits(400);
  prepare_visits(all);
  const std::vector<double> before = inputs_of(7);
  // Another user's row takes the label, so that the prior stays as it is.
  std::swap(all[7].click, std::ranges::find_if(all, [&](const Visit& other) {
                            return other.user != all[7].user && other.click != all[7].click;
                          })->click);
  prepare_visits(all);
  EXPECT_THAT(inputs_of(7), Pointwise(testing::DoubleNear(1e-5), before));
}

TEST_F(Counting, LaterRowsDoNotChangeARowsInputs) {
  options.loop.progressive = true;
  std::vector<Visit> all = visits(400);
  prepare_visits(all);
  expect_formulas(true);
  const std::vector<double> before = inputs_of(250);
  for (std::size_t row = 251; row < all.size(); ++row) all[row].user = all[250].user;
  prepare_visits(all);
  EXPECT_THAT(inputs_of(250), Pointwise(testing::DoubleNear(1e-5), before));
}

TEST_F(Counting, BlocksOfTimeFollowTheColumnAndKeepEqualTimesTogether) {
  options.valid_fraction = 0.1;
  options.split = "time:day";
  prepare_visits(visits(500));
  expect_formulas(true);
  std::map<std::uint64_t, std::uint8_t> by_time;
  for (std::size_t row = 0; row < train.size(); ++row)
    EXPECT_EQ(by_time.try_emplace(train.tags[row], folds[row]).first->second, folds[row]);
  EXPECT_TRUE(std::ranges::is_sorted(by_time, {}, [](const auto& entry) { return entry.second; }));
  EXPECT_EQ(std::set(folds.begin(), folds.end()).size(), 10);
}

TEST_F(Counting, TheColumnOfASplitByGroupGivesNothing) {
  options.valid_fraction = 0.1;
  options.split = "group:user";
  options.model.statistics = {"user", "page"};
  prepare_visits(visits(500));
  EXPECT_EQ(scaling_of(0).factor, 0);
  EXPECT_EQ(scaling_of(1).factor, 0);
  EXPECT_EQ(scaling_of(3).factor, 2);
}

TEST_F(Counting, TurnsThreadsAndTheDiskChangeNoBit) {
  options.columns.ignore = {"kind"};
  options.columns.dense = {"watch", "day"};
  options.columns.weight = "weight";
  options.model.statistics = {"all", "pairs", "watch+page"};
  prepare_visits(visits(9000, 1, 3000));
  earlier = statistics;
  const std::vector<Visit> all = visits(9000, 2, 3000);
  prepare_visits(all);
  EXPECT_EQ(statistics->counted_rows, 18'000);
  const std::string in_one_turn = results();
  prepare_visits(all, {.memory = 0, .buffers = 1}, 3);
  EXPECT_TRUE(results() == in_one_turn);
}

TEST_F(Counting, AWarmStartAddsNewRowsButNotThoseThatWereCounted) {
  options.columns.ignore = {"kind", "weight"};
  options.columns.dense = {"watch", "day"};
  const auto totals = [&] {
    const FrozenTable::Part& part = statistics->all[0].totals.parts()[0];
    return std::pair(as_vector(part.keys), std::string(part.weights));
  };
  std::vector<Visit> first = visits(300, 1, 400);
  const std::vector<Visit> second = visits(300, 2, 400);
  std::vector<Visit> both = first;
  both.insert(both.end(), second.begin(), second.end());
  prepare_visits(both);
  const auto of_both = totals();

  prepare_visits(first);
  earlier = statistics;
  prepare_visits(second);
  EXPECT_TRUE(totals() == of_both);
  EXPECT_EQ(scaling_of(0).mean, earlier->all[0].scaling[0].mean);

  earlier = statistics;
  first.resize(100);
  prepare_visits(first);
  EXPECT_EQ(statistics->counted_rows, 100);
  // The counts are lower now, but the network still gets them centred, and in the units that it knows.
  double sum = 0;
  for (std::size_t row = 0; row < train.size(); ++row) sum += train.dense[row * train.dense_width + 2];
  EXPECT_NEAR(sum / 100, 0, 1e-4);
  EXPECT_EQ(scaling_of(0).factor, earlier->all[0].scaling[0].factor);
}

TEST(TargetStatistic, AValueIsInTheBucketOfTheEdgesThatItReaches) {
  for (std::size_t count = 0; count < 9; ++count) {
    TargetStatistic statistic{"x", {{.name = "x", .is_dense = true}}};
    for (std::size_t i = 1; i <= count; ++i) statistic.members[0].edges.push_back(static_cast<float>(i));
    Rows rows({.dense_width = 1});
    rows.resize(21);
    std::vector<std::uint64_t> wanted;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows.dense[i] = i == 0 ? NAN : static_cast<float>(i) / 2;
      wanted.push_back(TargetStatistic::Member::key_of_bucket(i == 0 ? 0 : 1 + std::min(i / 2, count)));
    }
    std::vector<std::uint64_t> keys(rows.size());
    statistic.write_keys(rows, keys.data());
    EXPECT_EQ(keys, wanted);
  }
}

/// Returns the sketch of the rows that have these numbers. One in a thousand is of the second class.
RowSketch sketch_of(const std::vector<std::uint64_t>& rows) {
  std::vector<std::uint64_t> hashes;
  hashes.reserve(rows.size());
  for (const std::uint64_t row : rows) hashes.push_back((row % 1000 == 0 ? 1ULL << 63U : 0) | mix(row + 1) >> 1U);
  RowSketch sketch;
  sketch.add(hashes);
  sketch.finish();
  return sketch;
}

std::vector<std::uint64_t> numbers_in(Range range) {
  std::vector<std::uint64_t> numbers(range.size());
  std::iota(numbers.begin(), numbers.end(), range.begin);
  return numbers;
}

TEST(RowSketch, TellsHowManyRowsTwoLargeSetsShare) {
  const RowSketch earlier = sketch_of(numbers_in({0, 100'000}));
  const auto shares = [&](Range rows) { return sketch_of(numbers_in(rows)).shares_repeated_from(earlier); };
  EXPECT_EQ(earlier.hashes.size(), RowSketch::kSize + 100);
  EXPECT_THAT(shares({100'000, 120'000}), testing::Each(0));
  EXPECT_NEAR(shares({500, 1000})[0], 1, 1e-9);
  // About 3,000 of the new rows are compared, so the standard error is under 0.01.
  EXPECT_NEAR(shares({90'000, 130'000})[0], 0.25, 0.03);
}

TEST(RowSketch, SeesARepeatOfARareClassAlone) {
  std::vector<std::uint64_t> later = numbers_in({100'000, 200'000});
  for (std::uint64_t row = 0; row < 100'000; row += 1000) later.push_back(row);
  const auto [common, rare] = sketch_of(later).shares_repeated_from(sketch_of(numbers_in({0, 100'000})));
  EXPECT_EQ(common, 0);
  EXPECT_NEAR(rare, 0.5, 0.01);
}

TEST(RowSketch, RowsThatAreAlikeByChanceAreNoRepeat) {
  for (const std::uint64_t distinct : {100, 5000, 30'000, 300'000}) {
    const auto drawn = [&](Range draws) {
      std::vector<std::uint64_t> rows = numbers_in(draws);
      for (std::uint64_t& row : rows) row = Random(0, Stream::kSynth).bits(row) % distinct;
      return sketch_of(rows);
    };
    const RowSketch earlier = drawn({0, 10'000});
    EXPECT_THAT(drawn({10'000, 12'000}).shares_repeated_from(earlier), testing::Each(0)) << distinct;
    EXPECT_EQ(earlier.shares_repeated_from(earlier)[0], 1) << distinct;
    if (distinct > 100) {
      EXPECT_NEAR(drawn({2000, 12'000}).shares_repeated_from(earlier)[0], 0.8, 0.1) << distinct;
    }
  }
}

TEST(PreparedInputs, AMessageWithWrongJsonIsMalformed) {
  const char* without_its_array = R"({"tables": [], "histories": {"seen": {"tensor": "0", "size": 1}}})";
  for (const char* text : {"{not JSON", "7", "{}", without_its_array}) {
    const std::string message = Writer().put_array(std::string_view(text)).put(std::uint64_t{0}).take();
    Reader statistics(message);
    EXPECT_THROW(TargetStatistics::read(Schema(), statistics), MalformedMessage) << text;
    Reader joins(message);
    EXPECT_THROW(Joins::read(joins), MalformedMessage) << text;
  }
}

}  // namespace
}  // namespace shoal
