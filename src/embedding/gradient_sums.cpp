#include "embedding/gradient_sums.h"

#include <algorithm>
#include <array>

namespace shoal {

void GradientSums::reset(std::size_t most) {
  index_.reset(most);
  rows_.clear();
  gradients_.clear();
  sums_.resize(most * width_);
}

void GradientSums::add(std::uint64_t key, const float* gradient, const float* row) {
  const std::size_t number = index_.insert(key);
  if (number == rows_.size()) {
    // The caller owns the row, so it may write what others only read.
    rows_.push_back(const_cast<float*>(row));
    gradients_.push_back(gradient);
    return;
  }
  float* sum = sums_.data() + number * width_;
  std::transform(gradient, gradient + width_, gradients_[number], sum, std::plus());
  gradients_[number] = sum;
}

void GradientSums::apply(GrowingTable& table, const kernels::Step& step) {
  unknown_keys_.clear();
  unknown_numbers_.clear();
  for (std::size_t number = 0; number < rows_.size(); ++number) {
    if (rows_[number] != nullptr) continue;
    unknown_keys_.push_back(keys()[number]);
    unknown_numbers_.push_back(number);
  }
  std::array<const float*, Table::kGroup> found{};
  for (std::size_t first = 0; first < unknown_keys_.size(); first += found.size()) {
    const auto group = std::span(unknown_keys_).subspan(first, std::min(found.size(), unknown_keys_.size() - first));
    table.find(group, found.data());
    for (std::size_t i = 0; i < group.size(); ++i)
      rows_[unknown_numbers_[first + i]] = found[i] != nullptr ? const_cast<float*>(found[i]) : table.insert(group[i]);
  }
  table.preserve(rows_);
  kernels::update_records(step, rows_, gradients_.data(), width_);
}

}  // namespace shoal
