#include "embedding/row_format.h"

#include <bit>
#include <cstring>

#include "base/checks.h"

namespace shoal {

void require_cap_to_evict(const TableOptions& options) {
  if (!options.cap) throw InputError("--evict needs --table-cap: without a cap, no row is evicted.");
}

TablePolicy::TablePolicy(const TableOptions& options)
    : admit_after(static_cast<std::uint32_t>(options.admit_after)),
      evicts_by_frequency(require_choice("--evict", options.evict, {"age", "frequency"}) == 1),
      is_fp16(options.fp16),
      keeps_usage(options.cap.has_value()) {
  require_between("--admit-after", options.admit_after, 1, 1'000'000);
  if (evicts_by_frequency) require_cap_to_evict(options);
  if (!options.cap) return;
  require_between("--table-cap", *options.cap, 1, std::int64_t{1} << 40);
  most_rows = static_cast<std::size_t>(*options.cap);
  // With so many rows, a cell evicts nearly the same ones as the whole table would.
  constexpr std::size_t kLeastCellRows = 512;
  constexpr std::size_t kMostCells = 1024;
  cells = std::bit_floor(std::clamp<std::size_t>(most_rows / kLeastCellRows, 1, kMostCells));
}

TablePolicy TablePolicy::for_waiting() const {
  constexpr std::size_t kWaitingForEachRow = 4;
  TablePolicy waiting;
  waiting.most_rows = most_rows * kWaitingForEachRow;
  waiting.cells = cells;
  waiting.keeps_usage = true;
  return waiting;
}

RowFormat::RowFormat(std::size_t width, const TablePolicy& policy, OptimizerStack stack)
    : shape_{width, policy.is_fp16},
      stack_(std::move(stack)),
      weight_bytes_(round_up(width * shape_.weight_bytes(), sizeof(float))) {
  if (policy.cells > 0) shape_.mask = ~(Sharding::kAllBits >> std::countr_zero(policy.cells));
  // Under one rule the state is whole vectors, as it is in PyTorch. Otherwise each part has only what it needs.
  const kernels::Rule first = stack_.parts[0].optimizer.rule();
  const bool is_uniform = first != kernels::Rule::kRowAdagrad &&
                          std::ranges::all_of(stack_.parts, [&](auto& part) { return part.optimizer.rule() == first; });
  if (is_uniform) vectors_ += stack_.state_count();
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Optimizer& optimizer = stack_.parts[part].optimizer;
    const Range range = stack_.range_of(part, {0, width});
    const std::size_t stride = is_uniform ? width : range.size();
    const std::size_t start = is_uniform ? range.begin : rest_.size();
    stretches_.push_back({range.begin, range.size(), start, stride});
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
