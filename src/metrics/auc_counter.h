#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

namespace shoal {

/// Computes AUC from rows in rising order of score. AUC is the share of pairs in which the positive row scores higher,
/// with ties as halves. A pair counts as the product of its rows' weights.
class AucCounter {
 public:
  /// What a counter has found, in a form that any host can read.
  struct Totals {
    double positives;
    double negatives;
    double twice_wins;
  };

  /// Adds a row. `ranked` is its score followed by the label's bit, and must not fall from one call to the next.
  void add(std::uint64_t ranked, double weight = 1) {
    if (std::exchange(last_, ranked >> 1U) != ranked >> 1U) negatives_below_ = negatives_;
    if ((ranked & 1U) != 0) twice_wins_ += static_cast<long double>(negatives_below_ + negatives_) * weight;
    ((ranked & 1U) != 0 ? positives_ : negatives_) += weight;
  }

  /// Adds a row that is packed into `word`: the upper 32 bits are `ranked`, and the lower 32 are its weight as a float.
  void add_weighted(std::uint64_t word) { add(word >> 32U, std::bit_cast<float>(static_cast<std::uint32_t>(word))); }

  Totals totals() const { return {positives_, negatives_, static_cast<double>(twice_wins_)}; }
  /// Adds the rows of another counter, which all score higher than this one's.
  void add_higher(const Totals& higher) {
    twice_wins_ += higher.twice_wins + 2.0L * negatives_ * higher.positives;
    positives_ += higher.positives;
    negatives_ += higher.negatives;
  }

  std::optional<double> auc() const {
    if (negatives_ == 0 || positives_ == 0) return std::nullopt;
    return static_cast<double>(twice_wins_ / (2.0L * negatives_ * positives_));
  }

 private:
  std::uint64_t last_ = 0;
  double positives_ = 0;
  double negatives_ = 0;
  double negatives_below_ = 0;
  long double twice_wins_ = 0;
};

}  // namespace shoal
