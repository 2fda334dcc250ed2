#include "embedding/row_format.h"

#include <bit>
#include <cstring>

namespace shoal {

RowFormat::RowFormat(std::size_t width, const TablePolicy& policy, OptimizerStack stack)
    : shape_{width, policy.is_fp16},
      stack_(std::move(stack)),
      weight_bytes_(round_up(width * shape_.weight_bytes(), sizeof(float))) {
  if (policy.fixed_shards > 0) shape_.mask = ~(Sharding::kAllBits >> std::countr_zero(policy.fixed_shards));
  // Under one rule the state is whole vectors, as it is in PyTorch. Otherwise each part has only what it needs.
  const kernels::UpdateRule first = stack_.parts[0].optimizer.rule();
  const bool is_uniform = first != kernels::UpdateRule::kRowAdagrad &&
                          std::ranges::all_of(stack_.parts, [&](auto& part) { return part.optimizer.rule() == first; });
  if (is_uniform) vectors_ += stack_.state_count();
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Optimizer& optimizer = stack_.parts[part].optimizer;
    const Range range = stack_.range_of(part, {0, width});
    const std::size_t stride = is_uniform ? width : range.size();
    const std::size_t start = is_uniform ? range.begin : rest_.size();
    update_ranges_.push_back({range.begin, range.size(), start, stride});
    rest_.resize((is_uniform ? 0 : start) + kernels::state_size(optimizer.rule(), stride));
    // Only rules with one vector start from something else than zeros.
    if (optimizer.initial_state() != 0)
      std::fill_n(&rest_[start], kernels::state_size(optimizer.rule(), range.size()), optimizer.initial_state());
  }
  if (policy.keeps_usage) rest_.resize(rest_.size() + sizeof(Usage) / sizeof(float));
}

void RowFormat::read(const void* row, float* values) const {
  shape_.read(row, shape_.width, values);
  std::memcpy(values + shape_.width, static_cast<const std::byte*>(row) + weight_bytes_, rest_.size() * sizeof(float));
}

void RowFormat::write(std::span<const float> values, void* row) const {
  shape_.write(values.first(shape_.width), row);
  std::memcpy(state_of(row), values.data() + shape_.width, (values.size() - shape_.width) * sizeof(float));
}

}  // namespace shoal
