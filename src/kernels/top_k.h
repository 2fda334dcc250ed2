#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/range.h"
#include "kernels/matrix.h"

namespace shoal::kernels {

/// A view of vectors that lie transposed in *panels* of 64, as `find_top` reads them.
struct Panels {
  static constexpr std::size_t kVectors = 64;

  /// Returns the number of floats that so many vectors take.
  static std::size_t floats_for(std::size_t count, std::size_t dim) {
    return divide_up(count, kVectors) * kVectors * dim;
  }
  /// Sets the vectors from number `first` on.
  void set(std::size_t first, ConstMatrix vectors) const;

  float* data = nullptr;
  std::size_t count = 0;
  std::size_t dim = 0;
};

/// One of the vectors, by its number, with its score for a query.
struct Match {
  /// Of two equal scores, the one with the lower number is the better.
  bool is_better_than(const Match& other) const {
    return score != other.score ? score > other.score : number < other.number;
  }

  float score;
  std::uint32_t number;
};

/// Keeps the best matches of one query, among vectors that are offered in rising order.
class TopK {
 public:
  /// `excluded` has the rising numbers of vectors to pass over, and must outlive the object.
  TopK(std::size_t count, std::span<const std::uint64_t> excluded) : count_(count), excluded_(excluded) {}

  /// Returns the score that a vector must exceed to be kept.
  float threshold() const { return threshold_; }
  void offer(Match match);
  /// Returns the matches, the best first. Nothing may be offered afterwards.
  std::vector<Match> finish();

 private:
  std::size_t count_;
  std::span<const std::uint64_t> excluded_;
  float threshold_ = -std::numeric_limits<float>::infinity();
  std::vector<Match> heap_;  ///< The worst match is at its top.
};

/// Offers each query's `TopK` its dot products with all vectors. No more than a few of them are ever stored. A product
/// does not depend on the other queries and vectors, so equal vectors get equal scores.
void find_top(ConstMatrix queries, const Panels& vectors, std::span<TopK> tops);

}  // namespace shoal::kernels
