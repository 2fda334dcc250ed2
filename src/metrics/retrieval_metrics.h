#pragma once

#include <span>
#include <vector>

#include "base/hosts.h"
#include "data/dictionary.h"
#include "shoal/results.h"

namespace shoal {

/// Measures the top items of queries against those that were chosen, and the most frequent items beside them.
class RetrievalMetrics {
 public:
  /// It borrows the `items`, of which the most frequent must come first.
  RetrievalMetrics(const Dictionary& items, std::size_t top)
      : keys_(items.keys()), top_(top), is_covered_(items.size(), '\0') {}

  /// Adds a query. `found` and `excluded` have numbers of items, and `relevant` has at least one key. The last two are
  /// sorted.
  void add(std::span<const std::uint32_t> found, std::span<const std::uint64_t> relevant,
           std::span<const std::uint64_t> excluded);
  /// Returns the means over the queries of all `hosts`, which come from so many `rows`. The hosts call it together.
  Metrics finish(std::uint64_t rows, const Hosts& hosts = Hosts()) const;

 private:
  /// The sums of one way of recommending.
  struct Sums {
    double recall = 0;
    double ndcg = 0;
    double hits = 0;
  };

  void add_to(Sums& sums, std::span<const std::uint32_t> found, std::span<const std::uint64_t> relevant) const;

  std::span<const std::uint64_t> keys_;
  std::size_t top_;
  std::string is_covered_;  ///< This has a byte for each item, which is 1 if some query got it.
  std::uint64_t queries_ = 0;
  Sums own_;
  Sums popularity_;
  std::vector<std::uint32_t> popular_;
};

}  // namespace shoal
