#pragma once

#include <cstddef>
#include <span>

// Optimizer steps. They work on records: `width` weights, and after them each of the rule's state vectors.

namespace shoal::kernels {

enum class Rule { kSgd, kAdagrad, kAdam };

/// The number of state values that a rule keeps for each weight.
constexpr std::size_t state_count(Rule rule) { return rule == Rule::kAdam ? 2 : rule == Rule::kAdagrad ? 1 : 0; }

/// A rule's numbers for one step.
struct Step {
  Rule rule = Rule::kSgd;
  float rate = 0;  ///< For Adam, divided by the first moment's bias correction.
  float epsilon = 0;
  float first_gain = 0;   ///< Adam: 1 - beta1.
  float second_gain = 0;  ///< Adam: 1 - beta2.
  float root_scale = 1;   ///< Adam: 1 / sqrt of the second moment's bias correction.
  float weight_decay = 0;
};

/// Updates `count` weights. Each state vector starts `state_stride` values after the one before.
void update(const Step& step, float* weights, std::size_t state_stride, const float* gradients, std::size_t count);

/// Updates scattered records, each from the gradient of the same index.
void update_records(const Step& step, std::span<float* const> records, const float* const* gradients,
                    std::size_t width);

}  // namespace shoal::kernels
