#pragma once

#include "device/step_values.h"
#include "device/vector_kernels.h"
#include "model/loss.h"

// These kernels compute the losses that model/heads.h and model/listwise_loss.h describe.

namespace shoal::device {

/// The loss of one row, and the size of the largest gradient of its outputs.
struct RowLoss {
  float loss;
  float largest_gradient;
};

/// One head's outputs, labels and gradients in a batch.
struct HeadTensors {
  /// Returns an output as the loss sees it.
  SHOAL_HOST_DEVICE float logit(Index row, Index column = 0) const { return slope * outputs(row, column) + shift; }
  SHOAL_HOST_DEVICE float label(Index row) const { return labels[std::size_t{row} * label_count]; }
  SHOAL_HOST_DEVICE float weight(Index row) const { return weights != nullptr ? weights[row] : 1; }

  Tensor outputs;
  Tensor gradients;
  const float* labels;
  const float* weights;
  const StepValues* step;
  RowLoss* losses;
  Index label_count;
  float slope;
  float shift;
  float loss_factor;
  float gradient_factor;
  float mean;  ///< This and the next standardize a regression's labels.
  float scale;
};

/// Writes the gradients of a head's outputs, and adds its loss to the row's. The first head starts that at 0.
struct PointwiseLoss {
  enum class Kind : std::uint8_t { kLogistic, kSquared, kSoftmax };

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const float label = head.label(row);
    const bool is_missing = std::isnan(label);
    const float factor = head.step->loss_factor * head.gradient_factor * head.weight(row) * head.slope;
    float loss = 0;
    float largest = 0;
    const auto put = [&](Index column, float gradient) {
      head.gradients.put(row, column, is_missing ? 0 : gradient * factor);
      if (!is_missing) largest = std::fmax(largest, std::abs(gradient * factor));
    };
    if (kind == Kind::kSoftmax) {
      const Index classes = head.outputs.columns;
      const Index position = is_missing ? 0 : static_cast<Index>(label);
      const float normalizer = log_sum_exp(classes, warp, [&](Index i) { return head.logit(row, i); });
      warp.for_each(classes, [&](Index i) { put(i, std::exp(head.logit(row, i) - normalizer) - (i == position)); });
      loss = normalizer - head.logit(row, position);
      largest = warp.max(largest);
    }
    if (warp.lane != 0) return;
    const float logit = head.logit(row);
    if (kind == Kind::kSquared) {
      const float error = head.mean + head.scale * logit - label;
      put(0, 2 * (logit - (label - head.mean) / head.scale));
      loss = error * error;
    } else if (kind == Kind::kLogistic) {
      put(0, sigmoid(logit) - label);
      loss = logistic_loss(logit, label);
    }
    const RowLoss before = is_first ? RowLoss{} : head.losses[row];
    head.losses[row] = {before.loss + (is_missing ? 0 : head.loss_factor * head.weight(row) * loss),
                        std::fmax(before.largest_gradient, largest)};
  }

  HeadTensors head;
  Kind kind;
  bool is_first;
};

/// Adds the listwise loss of a head. An item is a row, and the first of each group does the whole group's work.
struct ListwiseLoss {
  SHOAL_HOST_DEVICE void operator()(Index first, Warp warp) const {
    const Index rows = head.step->rows;
    if (first >= rows || (first > 0 && groups[first] == groups[first - 1])) return;
    const auto for_each_row = [&](const auto& use) {
      for (Index row = first + warp.lane; row < rows && groups[row] == groups[first]; row += warp.lanes()) {
        const float weight = head.weight(row);
        if (weight > 0 && !std::isnan(head.label(row)))
          use(row, weight, weight * std::fmax(head.label(row), 0.0F) / head.scale);
      }
    };
    float highest = -INFINITY;
    double gains = 0;
    for_each_row([&](Index row, float /*weight*/, float gain) {
      highest = std::fmax(highest, head.logit(row));
      gains += gain;
    });
    highest = warp.max(highest);
    gains = warp.sum(gains);
    if (gains == 0) return;
    double normalizer = 0;
    for_each_row(
        [&](Index row, float weight, float /*gain*/) { normalizer += weight * std::exp(head.logit(row) - highest); });
    normalizer = warp.sum(normalizer);
    for_each_row([&](Index row, float weight, float gain) {
      const float below = highest - head.logit(row);
      const float gradient = head.step->loss_factor * head.gradient_factor * head.slope *
                             static_cast<float>(gains * weight * std::exp(-below) / normalizer - gain);
      head.gradients.put(row, 0, gradient, true);
      RowLoss& own = head.losses[row];
      if (gain > 0) own.loss += head.loss_factor * gain * (static_cast<float>(std::log(normalizer / weight)) + below);
      own.largest_gradient = std::fmax(own.largest_gradient, std::abs(gradient));
    });
  }

  HeadTensors head;
  const std::uint64_t* groups;
};

/// Sums the rows' losses for the host, and finds the largest gradient for `FixedPoint`. It has one item.
struct SumLosses {
  SHOAL_HOST_DEVICE void operator()(Index /*item*/, Warp warp) const {
    float largest = 0;
    const double loss = warp.sum_of(step->rows, [&](Index row) {
      const RowLoss own = losses[row];
      largest = std::fmax(largest, own.largest_gradient);
      return double{own.loss};
    });
    largest = warp.max(largest);
    if (warp.lane != 0) return;
    result->loss = loss;
    *largest_gradient = largest;
  }

  const StepValues* step;
  const RowLoss* losses;
  float* largest_gradient;
  StepResult* result;
};

}  // namespace shoal::device
