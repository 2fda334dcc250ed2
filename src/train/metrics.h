#pragma once

#include <array>
#include <span>

#include "model/loss.h"
#include "shoal/results.h"
#include "train/sorter.h"

namespace shoal {

/// What a model's scores are.
enum class Scale : std::uint8_t {
  kLogit,
  kValue,  ///< Of a regression.
  kOther,  ///< Under a user's loss. They rank rows if the labels are binary, and are values otherwise. NaN is neither.
};

inline Scale scale_of(const LinkFunction& link) { return link.is_regression ? Scale::kValue : Scale::kLogit; }

/// What all metrics but AUC follow from.
struct Sums {
  void add(Scale scale, float score, float label);
  void add(const Sums& other);
  bool has_auc(Scale scale) const { return scale != Scale::kValue && unranked == 0; }
  Metrics metrics(Scale scale) const;

  std::uint64_t rows = 0;
  std::uint64_t correct = 0;
  std::uint64_t unranked = 0;  ///< Rows without a binary label, or without a score.
  double logloss = 0;
  double squared_error = 0;
  double predictions = 0;
  double labels = 0;
};

struct Histogram;

/// Exact metrics over all rows given, in bounded memory.
class MetricsAccumulator {
 public:
  static std::shared_ptr<SortingRoom> make_room(bool saves_memory) {
    return std::make_shared<SortingRoom>(saves_memory ? 1U << 18U : 1U << 24U);
  }

  explicit MetricsAccumulator(Scale scale = Scale::kLogit, const std::shared_ptr<SortingRoom>& room = make_room(false))
      : scale_(scale), scores_(room), grouped_(room) {}

  /// `groups` may be null.
  void add(std::span<const float> scores, const float* labels, const std::uint64_t* groups = nullptr);
  /// It then gets the rows too.
  void also_fill(Histogram& histogram) { histogram_ = &histogram; }
  /// For a user's own loss.
  void add_loss(double sum_over_rows) { loss_ = loss_.value_or(0) + sum_over_rows; }
  Metrics finish();

 private:
  struct Grouped {
    auto operator<=>(const Grouped&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0

    std::uint64_t group;
    std::uint64_t score;
  };

  Scale scale_;
  Sums sums_;
  std::optional<double> loss_;
  Histogram* histogram_ = nullptr;
  /// The bits of each probability, which sort as the numbers do, and then its label. AUC is taken over probabilities,
  /// so that it can be recomputed from saved predictions.
  Sorter<std::uint32_t> scores_;
  Sorter<Grouped> grouped_;
};

/// Metrics in a fixed size, which checkpoints can hold. For AUC, logits within about 0.01 of each other are ties.
struct Histogram {
  static constexpr std::size_t kBins = 2048;
  static constexpr float kReach = 12;

  /// The middle of a bin.
  static float score_in(std::size_t bin) {
    return (static_cast<float>(bin) + 0.5F) / (kBins - 1) * 2 * kReach - kReach;
  }

  void add(Scale scale, std::span<const float> scores, const float* labels);
  void add(const Histogram& other);
  Metrics metrics(Scale scale) const;

  Sums sums;
  std::array<std::uint64_t, 2 * kBins> counts{};  ///< Of the negative and the positive rows of each bin.
};

inline double loss_of(const Metrics& metrics) { return metrics.loss.value_or(metrics.logloss); }

/// By AUC where it is defined, and by the loss otherwise.
bool is_better(const Metrics& candidate, const Metrics& best);

}  // namespace shoal
