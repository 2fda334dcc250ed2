#include "embedding/row_average.h"

namespace shoal {

void RowAverager::begin(const RowFormat& format, std::span<void* const> rows,
                        std::span<const kernels::UpdateTarget> targets, std::uint64_t steps_taken) {
  const std::size_t width = format.shape().width;
  const MovingAverage& average = *format.stack().average;
  earlier_weights_.resize(rows.size() * width);
  targets_.resize(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    float* earlier = &earlier_weights_[i * width];
    copy_short(targets[i].weights, width, earlier);
    targets_[i] = {earlier, targets[i].weights, format.offsets_of(rows[i]),
                   average.retained(format.usage_of(rows[i]).last, steps_taken + 1)};
  }
}

void RowAverager::finish(const RowFormat& format, std::uint64_t steps_taken) const {
  kernels::update_average(format.stack().average->retained(steps_taken, steps_taken + 1), format.shape().width,
                          targets_);
}

void AveragedTable::find(std::span<const std::uint64_t> keys, const void** rows) const {
  const RowFormat& format = table_.format();
  const std::size_t width = format.shape().width;
  averages_.resize(keys.size() * width);
  table_.find(keys, rows);
  for (const void* row : std::span(rows, keys.size())) {
    if (row != nullptr) prefetch(row, format.bytes());
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == nullptr) continue;
    format.read_average(rows[i], steps_taken_, &averages_[i * width]);
    rows[i] = &averages_[i * width];
  }
}

}  // namespace shoal
