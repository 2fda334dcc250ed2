#include "optim/stack.h"

#include <cmath>

#include "base/checks.h"

namespace shoal {

Range OptimizerStack::range_of(std::size_t part, Range within) const {
  const auto edge = [&](std::size_t i) {
    return i < parts.size() ? std::clamp(parts[i].begin, within.begin, within.end) : within.end;
  };
  return {edge(part), edge(part + 1)};
}

std::size_t OptimizerStack::state_count() const {
  std::size_t most = 0;
  for (const Part& part : parts) most = std::max(most, kernels::state_size(part.optimizer.rule(), 1));
  return most;
}

kernels::UpdateParams OptimizerStack::step(std::size_t part, const UpdateContext& context) const {
  if (parts[part].is_running_statistic) return parts[part].optimizer.step({});
  kernels::UpdateParams step = parts[part].optimizer.step(context);
  step.limit = static_cast<float>(clip.value.value_or(INFINITY));
  return step;
}

float OptimizerStack::clip_factor(double squares) const {
  // This is PyTorch's formula.
  return static_cast<float>(std::min(*clip.norm / (std::sqrt(squares) + 1e-6), 1.0));
}

}  // namespace shoal
