#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

// Edges cut the numbers into ranges. They rise, and each is the least value of its range.

namespace shoal {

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

/// Returns how many of the rising `edges` a value reaches. No branch depends on the value, so many searches overlap.
inline std::size_t edges_reached(std::span<const float> edges, float value) {
  std::size_t reached = 0;
  for (std::size_t choices = edges.size() + 1; choices > 1; choices -= choices / 2)
    reached += static_cast<std::size_t>(edges[reached + choices / 2 - 1] <= value) * (choices / 2);
  return reached;
}

/// Returns 1 + the number of `edges` that a value reaches, or 0 if it is missing.
inline std::size_t bucket_of(std::span<const float> edges, float value) {
  return edges_reached(edges, value) + static_cast<std::size_t>(!std::isnan(value));
}

}  // namespace shoal
