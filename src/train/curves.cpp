#include "train/curves.h"

#include <cmath>

namespace shoal {
namespace {

Json point_at(double x, double y) { return {std::round(x * 1e5) / 1e5, std::round(y * 1e5) / 1e5}; }

Json roc_of(const Histogram& histogram, double negatives, double positives) {
  constexpr double kStride = 0.02;
  Json points = {point_at(0, 0)};
  double wrong = 0;
  double right = 0;
  double drawn = 0;
  for (std::size_t bin = Histogram::kBins; bin-- > 0;) {
    wrong += histogram.counts[2 * bin] / negatives;
    right += histogram.counts[2 * bin + 1] / positives;
    if (wrong + right < drawn + kStride && bin > 0) continue;
    points.push_back(point_at(wrong, right));
    drawn = wrong + right;
  }
  return points;
}

/// Returns the mean prediction and the mean label in groups of about equally many rows. A row of the mean weight counts
/// once.
Json calibration_of(const Histogram& histogram) {
  const auto all_rows = static_cast<double>(histogram.sums.rows);
  const double mean_weight = histogram.sums.weight / all_rows;
  const double group_rows = all_rows / std::clamp(std::floor(all_rows / 200), 4.0, 20.0);
  Json points = Json::array();
  std::array<double, 3> sums{};
  auto& [rows, predictions, labels] = sums;
  double seen = 0;
  for (std::size_t bin = 0; bin < Histogram::kBins; ++bin) {
    const double count = (histogram.counts[2 * bin] + histogram.counts[2 * bin + 1]) / mean_weight;
    rows += count;
    seen += count;
    predictions += count * sigmoid(Histogram::score_in(bin));
    labels += histogram.counts[2 * bin + 1] / mean_weight;
    if (rows == 0 || seen + 0.5 < group_rows * static_cast<double>(points.size() + 1)) continue;
    points.push_back(point_at(predictions / rows, labels / rows));
    sums = {};
  }
  return points;
}

Json curves_of_label(const Histogram& histogram, Scale scale) {
  std::array<double, 2> rows{};
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) rows[i % 2] += histogram.counts[i];
  if (!histogram.sums.has_auc(scale) || rows[0] == 0 || rows[1] == 0) return nullptr;
  Json curves = {{"roc", roc_of(histogram, rows[0], rows[1])}};
  if (scale == Scale::kLogit) curves["calibration"] = calibration_of(histogram);
  return curves;
}

}  // namespace

Json curves_of(const std::vector<TaskHistogram>& tasks) {
  Json all;
  for (const TaskHistogram& task : tasks) {
    Json own = curves_of_label(task.histogram, task.scale);
    if (tasks.size() == 1) return own;
    if (!own.is_null()) all["tasks"][task.label] = std::move(own);
  }
  return all;
}

}  // namespace shoal
