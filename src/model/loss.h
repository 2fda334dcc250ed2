#pragma once

#include <algorithm>
#include <cmath>

#include "base/host_device.h"

namespace shoal {

SHOAL_HOST_DEVICE inline float sigmoid(float logit) {
  const float small = std::exp(-std::abs(logit));
  return (logit >= 0 ? 1 : small) / (1 + small);
}

/// Returns the binary cross-entropy, which stays finite and exact however large the logit is.
SHOAL_HOST_DEVICE inline float logistic_loss(float logit, float label) {
  return std::max(logit, 0.0F) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

}  // namespace shoal
