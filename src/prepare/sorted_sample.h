#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "prepare/step.h"

namespace shoal {

/// Calls `use(i, sorted)` with the values that dense column `columns[i]` has in a fixed sample of the training rows,
/// without the missing ones. The sample is the same on any number of hosts, and all of them call this together.
/// `before` changes the rows first. `use` is called on several threads at once.
void for_each_sorted_sample(const FitData& fitting, const RowTransform& before, std::span<const std::size_t> columns,
                            const std::function<void(std::size_t, const std::vector<float>& sorted)>& use);

/// Returns the tags that the rows of the same sample have, in rising order.
std::vector<std::uint64_t> sorted_sample_of_tags(const FitData& fitting);

/// Returns the edges between buckets of equal size. Equal values stay in one bucket, so there may be fewer buckets.
template <typename T>
std::vector<T> bucket_edges(const std::vector<T>& sorted, std::size_t buckets) {
  std::vector<T> edges;
  for (std::size_t i = 1; i < buckets && !sorted.empty(); ++i) {
    auto edge = sorted.begin() + static_cast<std::ptrdiff_t>(i * sorted.size() / buckets);
    if (*edge == sorted[0]) edge = std::upper_bound(edge, sorted.end(), *edge);
    if (edge != sorted.end() && (edges.empty() || *edge > edges.back())) edges.push_back(*edge);
  }
  return edges;
}

}  // namespace shoal
