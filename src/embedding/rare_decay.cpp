#include "embedding/rare_decay.h"

#include <algorithm>

namespace shoal {

void decay_rare_rows(const RowFormat& format, std::span<void* const> rows,
                     std::span<const kernels::UpdateTarget> targets, std::uint64_t steps_taken) {
  const OptimizerStack& stack = format.stack();
  for (std::size_t part = 0; part < stack.parts.size(); ++part) {
    const Optimizer& optimizer = stack.parts[part].optimizer;
    if (optimizer.is_frozen()) continue;
    const kernels::UpdateRange& range = format.update_ranges()[part];
    // FTRL computes the weights anew from its first vector of state, so that must shrink with them.
    const std::size_t state_count = optimizer.rule() == kernels::UpdateRule::kFtrl ? range.count : 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Usage usage = format.usage_of(rows[i]);
      if (usage.last == 0 || usage.last >= steps_taken || (part == 0 && usage.count == Usage::kFrozen)) continue;
      const float factor = std::max(1 - stack.rare_decay * static_cast<float>(steps_taken - usage.last), 0.0F);
      for (float& weight : std::span(targets[i].weights + range.first, range.count)) weight *= factor;
      for (float& value : std::span(targets[i].state + range.first_state, state_count)) value *= factor;
    }
  }
}

}  // namespace shoal
