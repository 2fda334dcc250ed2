#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace shoal::kernels {

/// Writes the softmax of `logits`, whose place it may take. Returns the logarithm of the normalizer, so that a class's
/// cross-entropy is that less its logit.
inline float softmax(std::span<const float> logits, float* probabilities) {
  const float largest = std::ranges::max(logits);
  float sum = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) sum += probabilities[i] = std::exp(logits[i] - largest);
  for (std::size_t i = 0; i < logits.size(); ++i) probabilities[i] /= sum;
  return largest + std::log(sum);
}

}  // namespace shoal::kernels
