#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "prepare/moments.h"

namespace shoal {

/// Says which sums `--statistics` keeps of the rows that have one key, and how they become a count and label rates.
///
/// The first sum is the rows' weight, and one for each rate follows. If there are several labels, any of which may be
/// missing, the weight of the rows that have each comes after those.
struct LabelRates {
  /// A multi-class label with more classes has no rates.
  static constexpr std::size_t kMostClasses = 16;
  static constexpr int kNoClass = -1;

  /// The smoothed mean of one label, or the share of one of its classes.
  struct Rate {
    std::size_t label = 0;
    int of_class = kNoClass;
    bool is_logit = true;                   ///< This is false for a regression.
    std::size_t denominator = 0;            ///< This is the place of the sum by which the rate's own is divided.
    float prior = 0;                        ///< Each key counts as if it had one more row, with this value.
    Standardization standardization{0, 1};  ///< Only a regression's label is changed by this.
  };

  /// Returns the rates of these labels, with nothing fitted yet.
  static LabelRates of(const std::vector<Label>& labels);

  /// Returns the number of inputs of each statistic: the count, and then the rates.
  std::size_t inputs() const { return 1 + rates.size(); }
  /// Returns the number of sums, which is rounded up so that they fill whole 64-bit words.
  std::size_t width() const;
  /// Returns whether `other` has rates of the same labels and classes. A user's own loss may have changed their tasks.
  bool has_layout_of(const LabelRates& other) const;

  /// Writes what each row adds to the sums of its keys, as [rows, width]. A row whose first label is 0 stands for
  /// 1 / `kept_negatives` rows.
  void write_terms(const Rows& rows, double kept_negatives, float* terms) const;
  /// Sets the priors from the sums of all rows.
  void fit_priors(std::span<const double> sums);

  /// Writes what `take_logs` turns into the inputs for one key. The work is divided so that logarithms can use SIMD.
  template <typename Sum>
  void write_ratios(double count, const Sum* sums, float* ratios) const {
    *ratios++ = static_cast<float>(count);
    const Sum* own = sums + 1;
    for (const Rate& rate : rates) {
      const double rows = double{sums[rate.denominator]} + 1;
      const double sum = double{*own++} + rate.prior;
      const double positives = std::max<double>(sum, rate.prior);
      const double negatives = std::max(rows - positives, 1.0 - rate.prior);
      // With x = (p - n) / min(p, n), sign(x) log(1 + |x|) = log(p / n), which is the logit.
      *ratios++ =
          static_cast<float>(rate.is_logit ? (positives - negatives) / std::min(positives, negatives) : sum / rows);
    }
  }
  /// Turns ratios into inputs that are not scaled yet. Each key has `width` places, of which those past `inputs` are 0.
  void take_logs(std::span<float> ratios) const;

  std::vector<Rate> rates;
};

}  // namespace shoal
