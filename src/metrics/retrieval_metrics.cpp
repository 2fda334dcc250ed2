#include "metrics/retrieval_metrics.h"

#include <algorithm>
#include <cmath>

namespace shoal {

void RetrievalMetrics::add(std::span<const std::uint32_t> found, std::span<const std::uint64_t> relevant,
                           std::span<const std::uint64_t> excluded) {
  ++queries_;
  add_to(own_, found, relevant);
  for (const std::uint32_t number : found) is_covered_[number] = 1;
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

Metrics RetrievalMetrics::finish(std::uint64_t rows, const Hosts& hosts) const {
  const auto queries = static_cast<double>(hosts.sum(queries_));
  const auto means_of = [&](const Sums& own) {
    const std::vector<double> sums = hosts.sum(std::vector{own.recall, own.ndcg, own.hits});
    return Sums{sums[0] / queries, sums[1] / queries, sums[2] / queries};
  };
  const Sums own = means_of(own_);
  const Sums popularity = means_of(popularity_);
  // Each host counts the covered items of one range.
  const auto range_of = [&](std::size_t host) { return share({0, keys_.size()}, host, hosts.count()); };
  std::vector<std::string_view> outgoing(hosts.count());
  for (std::size_t host = 0; host < hosts.count(); ++host)
    outgoing[host] = std::string_view(is_covered_).substr(range_of(host).begin, range_of(host).size());
  std::string covered(range_of(hosts.self()).size(), '\0');
  for (const std::string& flags : hosts.all_to_all(outgoing))
    std::ranges::transform(covered, flags, covered.begin(), std::bit_or<char>());
  return {
      .rows = rows,
      .logloss = NAN,
      .ndcg = own.ndcg,
      .hit_rate = own.hits,
      .recall = own.recall,
      .coverage = static_cast<double>(hosts.sum(std::ranges::count(covered, 1))) / static_cast<double>(keys_.size()),
      .popularity_recall = popularity.recall,
      .popularity_ndcg = popularity.ndcg,
      .popularity_hit_rate = popularity.hits};
}

}  // namespace shoal
