#include "model/heads.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/softmax.h"

namespace shoal {
namespace {

/// Returns one row's loss for a head, and writes the gradients of the head's outputs.
float loss_and_gradients(const Head& head, const float* outputs, float label, float* gradients) {
  if (head.task == Task::kMulticlass) {
    const auto position = static_cast<std::size_t>(label);
    const float normalizer = kernels::softmax({outputs, head.width}, gradients);
    gradients[position] -= 1;
    return normalizer - outputs[position];
  }
  if (head.task == Task::kRegression) {
    const float error = head.score(*outputs) - label;
    *gradients = 2 * (*outputs - (label - head.mean) / head.scale);
    return error * error;
  }
  *gradients = sigmoid(*outputs) - label;
  return logistic_loss(*outputs, label);
}

}  // namespace

Heads heads_of(const std::vector<Label>& labels) {
  if (labels.empty()) return {{.task = Task::kCustom}};
  Heads heads;
  for (const Label& label : labels) {
    heads.push_back({label.name, label.task, label.classes,
                     labels.size() == 1 ? "prediction" : "prediction_" + label.name,
                     heads.empty() ? 0 : count_outputs(heads), label.outputs(), label.weight});
  }
  return heads;
}

std::vector<std::string> output_names(const Heads& heads) {
  std::vector<std::string> names;
  for (const Head& head : heads) {
    if (head.task != Task::kMulticlass) {
      names.push_back(head.column);
      continue;
    }
    for (const std::string& name : head.classes)
      names.push_back(fmt::format("probability_{}{}", heads.size() == 1 ? "" : head.label + "_", name));
  }
  return names;
}

double loss_factor(const Heads& heads, std::size_t index) {
  const Head& head = heads[index];
  return heads.size() == 1 ? 1 : head.weight / (double{head.scale} * head.scale);
}

void calibrate(const Heads& heads, std::span<float> values) {
  const std::size_t outputs = count_outputs(heads);
  for (const Head& head : heads) {
    if (head.platt_scaling.is_identity()) continue;
    const auto [slope, shift] = head.platt_scaling;
    for (std::size_t at = head.first; at < values.size(); at += outputs) values[at] = slope * values[at] + shift;
  }
}

void calibrate_backward(const Heads& heads, std::span<float> gradients) {
  const std::size_t outputs = count_outputs(heads);
  for (const Head& head : heads) {
    if (head.platt_scaling.is_identity()) continue;
    for (std::size_t at = head.first; at < gradients.size(); at += outputs) gradients[at] *= head.platt_scaling.slope;
  }
}

void to_scores(const Heads& heads, std::span<float> values) {
  calibrate(heads, values);
  const std::size_t outputs = count_outputs(heads);
  for (const Head& head : heads) {
    if (head.task != Task::kRegression) continue;
    for (std::size_t at = head.first; at < values.size(); at += outputs) values[at] = head.score(values[at]);
  }
}

void to_predictions(const Heads& heads, std::span<float> values) {
  const std::size_t outputs = count_outputs(heads);
  for (const Head& head : heads) {
    for (std::size_t at = head.first; at < values.size(); at += outputs) {
      if (has_logit(head.task)) values[at] = sigmoid(values[at]);
      if (head.task == Task::kMulticlass) kernels::softmax(values.subspan(at, head.width), &values[at]);
    }
  }
}

void add_head_losses(const Heads& heads, std::size_t index, const Rows& rows, Range range, const float* outputs,
                     float factor, double& loss, float* gradients) {
  const std::size_t width = count_outputs(heads);
  const Head& head = heads[index];
  const double share = loss_factor(heads, index);
  const float gradient_factor = factor * head.weight;
  for (std::size_t row = range.begin, at = head.first; row < range.end; ++row, at += width) {
    const float label = rows.labels_of(row)[index];
    const std::span<float> own(gradients + at, head.width);
    if (std::isnan(label)) {
      std::ranges::fill(own, 0.0F);
      continue;
    }
    const float weight = rows.weighted ? rows.weights[row] : 1;
    loss += share * (weight * loss_and_gradients(head, outputs + at, label, own.data()));
    for (float& gradient : own) gradient = gradient * gradient_factor * weight;
  }
}

void add_losses(const Heads& heads, const Rows& rows, Range range, const float* outputs, float factor, double& loss,
                float* gradients) {
  for (std::size_t index = 0; index < heads.size(); ++index)
    add_head_losses(heads, index, rows, range, outputs, factor, loss, gradients);
}

}  // namespace shoal
