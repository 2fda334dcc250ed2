#pragma once

#include <algorithm>
#include <cmath>

namespace shoal {

inline float sigmoid(float logit) {
  const float small = std::exp(-std::abs(logit));
  return (logit >= 0 ? 1 : small) / (1 + small);
}

/// Returns the binary cross-entropy, which stays finite and exact however large the logit is.
inline float logistic_loss(float logit, float label) {
  return std::max(logit, 0.0F) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

/// Turns a network's output into a score, a prediction, a loss or a gradient, for a binary task or a regression. A
/// model's *score* is a logit, or the value of a regression. In a regression the network learns standardized labels, so
/// that the same learning rates suit labels of any size.
struct LinkFunction {
  float score(float output) const { return is_regression ? mean + scale * output : output; }
  float prediction(float score) const { return is_regression ? score : sigmoid(score); }
  float loss(float output, float label) const {
    return is_regression ? (score(output) - label) * (score(output) - label) : logistic_loss(output, label);
  }
  float gradient(float output, float label) const {
    return is_regression ? 2 * (output - (label - mean) / scale) : sigmoid(output) - label;
  }

  bool is_regression = false;
  float mean = 0;
  float scale = 1;
};

}  // namespace shoal
