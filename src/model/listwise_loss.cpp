#include "model/listwise_loss.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

/// Returns one group's softmax cross-entropy for head number `index`, and adds `factor` times its gradients. `outputs`
/// and `gradients` begin at the group's first row. A row's weight acts as if the row were there so many times.
double softmax_cross_entropy(const Heads& heads, std::size_t index, const Rows& rows, Range group, const float* outputs,
                             float factor, float* gradients) {
  const Head& head = heads[index];
  const std::size_t width = count_outputs(heads);
  const auto for_each_row = [&](const auto& use) {
    for (std::size_t row = group.begin, at = head.first; row < group.end; ++row, at += width) {
      const float label = rows.labels_of(row)[index];
      const float weight = rows.weighted ? rows.weights[row] : 1;
      if (weight > 0 && !std::isnan(label)) use(at, weight, weight * std::max(label, 0.0F) / head.scale);
    }
  };
  float highest = -INFINITY;
  double gains = 0;
  for_each_row([&](std::size_t at, float /*weight*/, float gain) {
    highest = std::max(highest, outputs[at]);
    gains += gain;
  });
  if (gains == 0) return 0;
  double normalizer = 0;
  for_each_row(
      [&](std::size_t at, float weight, float /*gain*/) { normalizer += weight * std::exp(outputs[at] - highest); });
  double loss = 0;
  for_each_row([&](std::size_t at, float weight, float gain) {
    if (gain > 0) loss += gain * (std::log(normalizer / weight) + (highest - outputs[at]));
    gradients[at] += factor * static_cast<float>(gains * weight * std::exp(outputs[at] - highest) / normalizer - gain);
  });
  return loss;
}

}  // namespace

void add_listwise_losses(const Heads& heads, const Rows& rows, Range range, const float* outputs,
                         float pointwise_weight, float factor, double& loss, float* gradients) {
  for (std::size_t index = 0; index < heads.size(); ++index) {
    const Head& head = heads[index];
    const bool ranks = head.task != Task::kMulticlass;
    const float own_weight = ranks ? pointwise_weight : 1;
    double pointwise = 0;
    add_head_losses(heads, index, rows, range, outputs, own_weight * factor, pointwise, gradients);
    loss += own_weight * pointwise;
    // A regression is ranked on the standardized scale, but its loss is given on the label's own.
    const double share = loss_factor(heads, index) * head.scale * head.scale;
    for (std::size_t first = range.begin; ranks && first < range.end;) {
      const Range group = whole_groups(rows, {first, first + 1});
      const std::size_t at = (first - range.begin) * count_outputs(heads);
      loss +=
          share * softmax_cross_entropy(heads, index, rows, group, outputs + at, factor * head.weight, gradients + at);
      first = group.end;
    }
  }
}

}  // namespace shoal
