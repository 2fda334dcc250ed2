#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "kernels/sampled_softmax.h"
#include "kernels/top_k.h"
#include "support/simd.h"

namespace shoal::kernels {
namespace {

double dot_of(const float* a, const float* b, std::size_t size) { return std::inner_product(a, a + size, b, 0.0); }

TEST_P(Simd, TheTopItemsAreThoseOfASortWithTiesByNumber) {
  constexpr std::size_t kQueries = 31;
  constexpr std::size_t kItems = 203;
  for (const std::size_t dim : kWidths) {
    // Small whole numbers make the products exact, and many of them equal.
    Floats queries = random_floats(kQueries * dim, 1);
    Floats items = random_floats(kItems * dim, 2);
    for (Floats* values : {&queries, &items}) {
      for (float& value : *values) value = std::round(2 * value);
    }
    Floats packed(Panels::floats_for(kItems, dim), 9);
    const Panels panels{packed.data(), kItems, dim};
    panels.set(0, {items.data(), 70, dim, dim});
    panels.set(70, {&items[70 * dim], kItems - 70, dim, dim});
    const std::vector<std::uint64_t> excluded = {0, 5, 64, 202};
    std::vector<TopK> tops;
    tops.reserve(kQueries);
    for (std::size_t query = 0; query < kQueries; ++query) tops.emplace_back(1 + query * 7, excluded);
    find_top({queries.data(), kQueries, dim, dim}, panels, tops);
    for (std::size_t query = 0; query < kQueries; ++query) {
      std::vector<std::pair<float, std::uint32_t>> expected;
      for (std::uint32_t item = 0; item < kItems; ++item) {
        if (std::ranges::count(excluded, item) == 0)
          expected.emplace_back(-dot_of(&queries[query * dim], &items[item * dim], dim), item);
      }
      std::ranges::sort(expected);
      expected.resize(std::min(expected.size(), 1 + query * 7));
      std::vector<std::pair<float, std::uint32_t>> found;
      for (const auto [score, number] : tops[query].finish()) found.emplace_back(-score, number);
      EXPECT_EQ(found, expected) << dim << " " << query;
    }
  }
}

TEST_P(Simd, TheSampledSoftmaxHasTheLossAndTheGradientsOfAPlainLoop) {
  constexpr std::size_t kUsers = 53;
  constexpr std::size_t kCandidates = 150;
  constexpr float kTemperature = 0.7F;
  constexpr float kFactor = 0.25F;
  const auto item_at = [](std::size_t place) { return static_cast<std::uint32_t>(place % 41); };
  for (const std::size_t dim : kWidths) {
    const Floats users = random_floats(kUsers * dim, 1);
    const Floats vectors = random_floats(kCandidates * dim, 2);
    const Floats offsets = random_floats(kCandidates, 3);
    const Floats weights = random_floats(kUsers, 4);
    Candidates candidates;
    candidates.resize(kCandidates, dim);
    for (std::size_t i = 0; i < kCandidates; ++i) candidates.set(i, item_at(i), offsets[i], &vectors[i * dim]);
    candidates.finish();
    std::vector<std::uint32_t> places(kUsers);
    std::iota(places.rbegin(), places.rend(), 9);

    double loss = 0;
    std::vector<double> of_users(users.size());
    std::vector<double> of_vectors(vectors.size());
    for (std::size_t row = 0; row < kUsers; ++row) {
      std::vector<double> shares(kCandidates);
      for (std::size_t i = 0; i < kCandidates; ++i) {
        const bool is_accidental = i != places[row] && item_at(i) == item_at(places[row]);
        shares[i] = is_accidental ? 0
                                  : std::exp(dot_of(&users[row * dim], &vectors[i * dim], dim) / kTemperature +
                                             (i == places[row] ? 0 : offsets[i]));
      }
      const double total = std::reduce(shares.begin(), shares.end());
      loss -= weights[row] * std::log(shares[places[row]] / total);
      for (std::size_t at = 0; at < vectors.size(); ++at) {
        const double slope =
            (shares[at / dim] / total - (at / dim == places[row] ? 1 : 0)) * weights[row] * kFactor / kTemperature;
        of_users[row * dim + at % dim] += slope * vectors[at];
        of_vectors[at] += slope * users[row * dim + at % dim];
      }
    }

    SampledSoftmax softmax;
    Floats gradients(users.size(), NAN);
    EXPECT_NEAR(softmax.run({{users.data(), kUsers, dim, dim}, places.data(), weights.data()}, candidates, kTemperature,
                            kFactor, {gradients.data(), kUsers, dim, dim}),
                loss, 1e-3);
    for (std::size_t at = 0; at < users.size(); ++at) ASSERT_NEAR(gradients[at], of_users[at], 1e-5) << dim;
    for (std::size_t at = 0; at < vectors.size(); ++at)
      ASSERT_NEAR(softmax.candidate_gradients().row(at / dim)[at % dim], of_vectors[at], 1e-5) << dim;
  }
}

}  // namespace
}  // namespace shoal::kernels
