#pragma once

#include <cmath>
#include <cstddef>
#include <span>

// These kernels apply one optimizer step to some weights, and to their moving average.

namespace shoal::kernels {

enum class UpdateRule { kSgd, kAdagrad, kAdam, kMomentum, kRowAdagrad, kFtrl };

/// Returns the number of state values that a rule keeps for `weights` that are updated together.
constexpr std::size_t state_size(UpdateRule rule, std::size_t weights) {
  if (rule == UpdateRule::kRowAdagrad) return 1;
  return weights * (rule == UpdateRule::kAdam || rule == UpdateRule::kFtrl ? 2 : rule == UpdateRule::kSgd ? 0 : 1);
}

/// An optimizer's rule and hyperparameters for one step, as the update kernel takes them.
struct UpdateParams {
  UpdateRule rule = UpdateRule::kSgd;
  float learning_rate = 0;  ///< For Adam, this is divided by the first moment's bias correction.
  float epsilon = 0;        ///< For FTRL, this is beta.
  float first_gain = 0;     ///< For Adam, this is 1 - beta1.
  float second_gain = 0;    ///< For Adam, this is 1 - beta2.
  float root_scale = 1;     ///< For Adam, this is 1 / sqrt of the second moment's bias correction.
  float weight_decay = 0;
  float shrink = 1;  ///< AdamW multiplies the weights by this.
  float momentum = 0;
  bool nesterov = false;
  float l1 = 0;
  float l2 = 0;
  float scale = 1;  ///< Gradients are multiplied by this, and then kept within the limit.
  float limit = INFINITY;
};

/// Points to the weights, optimizer state and gradients of one thing to update: a table row, or some dense parameters.
struct UpdateTarget {
  float* weights = nullptr;
  float* state = nullptr;
  const float* gradients = nullptr;
};

/// Says which weights of each `UpdateTarget` a step changes, and where their optimizer state lies.
struct UpdateRange {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t first_state = 0;
  std::size_t state_stride = 0;  ///< This is the distance from one of the rule's state vectors to the next.
  /// This is set if other cores have read the weights. Writing past the caches is then several times faster than taking
  /// the lines back from a core on another die.
  bool is_shared = false;
};

void update(const UpdateParams& step, const UpdateRange& range, std::span<const UpdateTarget> targets);

/// Points to some weights before and after a step, and to the offsets of their moving average from them.
struct AverageTarget {
  const float* before = nullptr;
  const float* after = nullptr;
  float* offsets = nullptr;
  float retained = 1;  ///< This share of the offsets is left after all steps since they were stored.
};

/// Sets `count` offsets of each target to retained * offset + lag * (before - after). `lag` is the share of the step's
/// change that the average does not follow yet.
void update_average(float lag, std::size_t count, std::span<const AverageTarget> targets);

}  // namespace shoal::kernels
