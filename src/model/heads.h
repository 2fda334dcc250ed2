#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/labels.h"
#include "data/rows.h"
#include "model/loss.h"

// A network gives *outputs*. A model's *scores* are those on the labels' own scale: logits, or the values of a
// regression. Its *predictions* are probabilities in place of the logits. All three are [rows, outputs].

namespace shoal {

/// Turns the output for a binary label into the logit that fits the validation rows: `slope` times it, plus `shift`.
struct PlattScaling {
  bool is_identity() const { return slope == 1 && shift == 0; }

  float slope = 1;
  float shift = 0;
};

/// Says which of a model's outputs belong to one label, and how they become scores, predictions and a loss. In a
/// regression the network learns standardized labels, so that the same learning rates suit labels of any size.
struct Head {
  float score(float output) const { return task == Task::kRegression ? mean + scale * output : output; }

  std::string label{};
  Task task = Task::kBinary;
  std::vector<std::string> classes{};
  std::string column = "prediction";  ///< A table of predictions has the label's value or class under this name.
  std::size_t first = 0;              ///< The head has `width` outputs from this one on.
  std::size_t width = 1;
  float weight = 1;
  float mean = 0;
  float scale = 1;
  PlattScaling platt_scaling{};  ///< Training sees one only if a warm start has inherited it.
};

/// A model has one head for each of its labels, in their order.
using Heads = std::vector<Head>;

/// Returns the heads of these labels, in which no regression is standardized yet. Without labels, as in retrieval, one
/// head gives the output as it is.
Heads heads_of(const std::vector<Label>& labels);

inline std::size_t count_outputs(const Heads& heads) { return heads.back().first + heads.back().width; }

/// Returns the class with the greatest of a head's `predictions`, or nothing if the row could not be scored.
inline std::optional<std::string_view> likeliest_class(const Head& head, std::span<const float> predictions) {
  if (std::isnan(predictions[0])) return std::nullopt;
  return head.classes[static_cast<std::size_t>(std::ranges::max_element(predictions) - predictions.begin())];
}

/// Returns a name for each output's prediction, such as "prediction_click" or "probability_cat".
std::vector<std::string> output_names(const Heads& heads);

/// Returns what a label's own loss is multiplied by in the model's loss. Among several labels, that of a regression
/// counts on the standardized scale.
double loss_factor(const Heads& heads, std::size_t index);

/// Applies each head's Platt scaling to its logits.
void calibrate(const Heads& heads, std::span<float> values);
/// Turns the gradients of calibrated logits into those of the outputs.
void calibrate_backward(const Heads& heads, std::span<float> gradients);
/// Turns outputs into scores, which are calibrated.
void to_scores(const Heads& heads, std::span<float> values);
/// Turns scores into predictions.
void to_predictions(const Heads& heads, std::span<float> values);

/// Adds the weighted losses of `rows` in `range` to `loss`, and writes `factor` times the gradients of their outputs. A
/// missing label adds nothing.
void add_losses(const Heads& heads, const Rows& rows, Range range, const float* outputs, float factor, double& loss,
                float* gradients);
/// Does the same for head number `index` alone.
void add_head_losses(const Heads& heads, std::size_t index, const Rows& rows, Range range, const float* outputs,
                     float factor, double& loss, float* gradients);

}  // namespace shoal
