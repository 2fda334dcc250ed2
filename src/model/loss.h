#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace shoal {

inline float sigmoid(float logit) {
  const float small = std::exp(-std::abs(logit));
  return (logit >= 0 ? 1 : small) / (1 + small);
}

/// Returns the binary cross-entropy, which stays finite and exact however large the logit is.
inline float logistic_loss(float logit, float label) {
  return std::max(logit, 0.0F) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

/// Writes the probabilities of the classes, which may take the place of their logits. Returns the logarithm of the
/// normalizer, so that a class's cross-entropy is that less its logit.
inline float softmax(std::span<const float> logits, float* probabilities) {
  const float largest = std::ranges::max(logits);
  float sum = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) sum += probabilities[i] = std::exp(logits[i] - largest);
  for (std::size_t i = 0; i < logits.size(); ++i) probabilities[i] /= sum;
  return largest + std::log(sum);
}

}  // namespace shoal
