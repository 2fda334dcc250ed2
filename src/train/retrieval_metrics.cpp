#include "train/retrieval_metrics.h"

#include <algorithm>
#include <cmath>

namespace shoal {

void RetrievalMetrics::add(std::span<const std::uint32_t> found, std::span<const std::uint64_t> relevant,
                           std::span<const std::uint64_t> excluded) {
  ++queries_;
  add_to(own_, found, relevant);
  for (const std::uint32_t number : found) is_covered_[number] = true;
  popular_.clear();
  for (std::uint32_t number = 0; number < keys_.size() && popular_.size() < top_; ++number) {
    if (!std::ranges::binary_search(excluded, number)) popular_.push_back(number);
  }
  add_to(popularity_, popular_, relevant);
}

void RetrievalMetrics::add_to(Sums& sums, std::span<const std::uint32_t> found,
                              std::span<const std::uint64_t> relevant) const {
  const auto discount = [](std::size_t place) { return 1 / std::log2(static_cast<double>(place + 2)); };
  double hits = 0;
  double gain = 0;
  for (std::size_t place = 0; place < found.size(); ++place) {
    if (!std::ranges::binary_search(relevant, keys_[found[place]])) continue;
    ++hits;
    gain += discount(place);
  }
  if (hits == 0) return;
  double best = 0;
  for (std::size_t place = 0; place < std::min(relevant.size(), top_); ++place) best += discount(place);
  sums.recall += hits / static_cast<double>(relevant.size());
  sums.ndcg += gain / best;
  ++sums.hits;
}

Metrics RetrievalMetrics::finish(std::uint64_t rows) const {
  const auto queries = static_cast<double>(queries_);
  return {.rows = rows,
          .logloss = NAN,
          .ndcg = own_.ndcg / queries,
          .hit_rate = own_.hits / queries,
          .recall = own_.recall / queries,
          .coverage = static_cast<double>(std::ranges::count(is_covered_, true)) / static_cast<double>(keys_.size()),
          .popularity_recall = popularity_.recall / queries,
          .popularity_ndcg = popularity_.ndcg / queries,
          .popularity_hit_rate = popularity_.hits / queries};
}

}  // namespace shoal
