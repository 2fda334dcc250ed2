#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "base/process.h"
#include "embedding/gradient_sums.h"
#include "support/helpers.h"

namespace shoal {
namespace {

constexpr std::size_t kWidth = 5;
using Contents = std::map<std::uint64_t, std::vector<float>>;

/// Provides a growing table that a test trains with random keys, and reads the table's snapshot back.
class TableSnapshot : public testing::Test {
 protected:
  /// Adds 1 to all weights of `count` random keys below `most`.
  void step(std::size_t count, std::uint64_t most) {
    const std::vector<float> gradient(kWidth, -1);
    sums_.reset();
    for (std::size_t i = 0; i < count; ++i) sums_.add(mix(random_() % most), gradient.data());
    sums_.apply(table_, {steps_++});
  }

  Contents live() const {
    Contents rows;
    for (std::size_t i = 0; i < table_.rows(0); ++i) {
      const auto [key, row] = table_.row(0, i);
      table_.shape().read(row, kWidth, (rows[key] = std::vector<float>(kWidth)).data());
    }
    return rows;
  }

  Contents snapshot(ReadMode read_mode = ReadMode::kAll) {
    Contents rows;
    table_.read_snapshot(read_mode, [&](const Page& page) {
      for (std::size_t i = 0; i < page.keys.size(); ++i)
        EXPECT_TRUE(rows.emplace(page.keys[i], as_vector(page.weights.subspan(i * kWidth, kWidth))).second);
    });
    return rows;
  }

  Arena arena_;
  Optimizer sgd_{{.name = "sgd", .lr = 1}, Optimizer::Part::kSparse};
  GrowingTable table_{arena_, {.width = kWidth}, sgd_};
  GradientSums sums_{kWidth};
  std::uint64_t steps_ = 0;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded on purpose
};

TEST_F(TableSnapshot, ChangesAreExactlyWhatDiffersFromTheLastRead) {
  Contents saved;
  for (std::uint64_t round = 1; round <= 30; ++round) {
    for (std::uint64_t snapshots = random_() % 3; snapshots > 0; --snapshots) {
      step(50, 40 * round);
      table_.take_snapshot();
    }
    table_.take_snapshot();
    const Contents expected = live();
    step(300, 60 * round);
    for (const auto& [key, row] : snapshot(ReadMode::kChanges)) {
      EXPECT_NE(saved[key], row);
      saved[key] = row;
    }
    ASSERT_EQ(saved, expected);
  }
}

TEST_F(TableSnapshot, CanBeReadWhileItTrains) {
  step(5000, 2000);
  for (int round = 0; round < 20; ++round) {
    table_.take_snapshot();
    const Contents expected = live();
    const std::jthread trainer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) step(20, 4000);
    });
    for (int read = 0; read < 3; ++read) ASSERT_EQ(snapshot(), expected);
  }
}

TEST_F(TableSnapshot, OutlastsAProcessThatIsKilledInAnUpdate) {
  step(200'000, 100'000);
  table_.take_snapshot();
  const Contents expected = live();
  auto& steps = arena_.make<std::atomic<int>>();
  {
    const ChildProcess child(
        [&] {
          for (;; ++steps) step(2000, 10'000'000);
        },
        std::nullopt);
    while (steps < 20) std::this_thread::yield();
  }
  EXPECT_GT(table_.rows(0), expected.size());
  EXPECT_EQ(snapshot(ReadMode::kLast), expected);
}

}  // namespace
}  // namespace shoal
