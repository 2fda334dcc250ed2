#pragma once

#include <cmath>
#include <cstddef>
#include <span>

// Optimizer steps.

namespace shoal::kernels {

enum class UpdateRule { kSgd, kAdagrad, kAdam, kMomentum, kRowAdagrad, kFtrl };

/// The number of state values that a rule keeps for `weights` that are updated together.
constexpr std::size_t state_size(UpdateRule rule, std::size_t weights) {
  if (rule == UpdateRule::kRowAdagrad) return 1;
  return weights * (rule == UpdateRule::kAdam || rule == UpdateRule::kFtrl ? 2 : rule == UpdateRule::kSgd ? 0 : 1);
}

/// A rule's numbers for one step.
struct UpdateParams {
  UpdateRule rule = UpdateRule::kSgd;
  float learning_rate = 0;  ///< For Adam, divided by the first moment's bias correction.
  float epsilon = 0;        ///< For FTRL, beta.
  float first_gain = 0;     ///< Adam: 1 - beta1.
  float second_gain = 0;    ///< Adam: 1 - beta2.
  float root_scale = 1;     ///< Adam: 1 / sqrt of the second moment's bias correction.
  float weight_decay = 0;
  float shrink = 1;  ///< AdamW's factor for the weights.
  float momentum = 0;
  bool nesterov = false;
  float l1 = 0;
  float l2 = 0;
  float scale = 1;  ///< Gradients are multiplied by this, and then kept within the limit.
  float limit = INFINITY;
};

/// A table row, or some of the layers' weights.
struct UpdateTarget {
  float* weights = nullptr;
  float* state = nullptr;
  const float* gradients = nullptr;
};

/// What to update in each target.
struct UpdateRange {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t first_state = 0;
  std::size_t state_stride = 0;  ///< From one of the rule's state vectors to the next.
  /// Other cores have read the weights. Writing past the caches is then several times faster than taking the lines
  /// back from a core on another die.
  bool is_shared = false;
};

void update(const UpdateParams& step, const UpdateRange& range, std::span<const UpdateTarget> targets);

}  // namespace shoal::kernels
