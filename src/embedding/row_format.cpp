#include "embedding/row_format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace shoal {
namespace {

void round_to_fp16(std::span<float> values) {
  std::array<std::uint16_t, 32> halves{};
  for (std::size_t first = 0; first < values.size(); first += halves.size()) {
    const std::span<float> some = values.subspan(first, std::min(halves.size(), values.size() - first));
    kernels::to_fp16(some, halves.data());
    kernels::from_fp16(halves.data(), some);
  }
}

}  // namespace

RowFormat::RowFormat(std::size_t width, const TablePolicy& policy, OptimizerStack stack)
    : shape_{width, policy.is_fp16},
      stack_(std::move(stack)),
      weight_bytes_(round_up(shape_.row_bytes(), sizeof(float))) {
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
  state_size_ = rest_.size();
  if (stack_.average) rest_.resize(state_size_ + width);
  if (policy.keeps_usage) rest_.resize(rest_.size() + sizeof(Usage) / sizeof(float));
}

void RowFormat::read(const void* row, float* values) const {
  shape_.read(row, shape_.width, values);
  std::memcpy(values + shape_.width, static_cast<const std::byte*>(row) + weight_bytes_, rest_.size() * sizeof(float));
}

void RowFormat::read_average(const void* row, std::uint64_t steps_taken, float* weights) const {
  shape_.read(row, shape_.width, weights);
  if (!stack_.average) return;
  void* record = const_cast<void*>(row);
  const float retained = stack_.average->retained(usage_of(record).last, steps_taken);
  const float* offsets = offsets_of(record);
  for (std::size_t i = 0; i < shape_.width; ++i) weights[i] += retained * offsets[i];
  if (shape_.is_fp16) round_to_fp16({weights, shape_.width});
}

void RowFormat::write(std::span<const float> values, void* row) const {
  shape_.write(values.first(shape_.width), row);
  std::memcpy(state_of(row), values.data() + shape_.width, (values.size() - shape_.width) * sizeof(float));
}

}  // namespace shoal
