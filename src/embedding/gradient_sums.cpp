#include "embedding/gradient_sums.h"

#include <algorithm>
#include <array>
#include <functional>

namespace shoal {

void GradientSums::reset(std::size_t most) {
  index_.reset(most);
  rows_.clear();
  gradients_.clear();
  sums_.resize(most * width_);
}

void GradientSums::add(std::uint64_t key, const float* gradient, const void* row) {
  const std::size_t number = index_.insert(key);
  if (number == rows_.size()) {
    // The caller owns the row, so it may write what others only read.
    rows_.push_back(const_cast<void*>(row));
    gradients_.push_back(gradient);
    return;
  }
  float* sum = sums_.data() + number * width_;
  std::transform(gradient, gradient + width_, gradients_[number], sum, std::plus());
  gradients_[number] = sum;
}

void GradientSums::apply(GrowingTable& table, const Tick& tick) {
  if (table.format().stack().clip.norm) clip(table.format().stack());
  find_rows(table, tick);
  table.preserve(changing_);
  for (std::size_t i = 0; table.policy().keeps_usage && i < changing_.size(); ++i)
    table.format().usage_of(changing_[i]).touch(tick.steps_taken);
  update(table, tick);

  // Making room moves rows, so it comes after those have been updated.
  residency_.select(table, newcomers_, tick.steps_taken);
  for (const auto& [key, number, usage] : newcomers_) {
    note_change(number, rows_[number] = table.insert(key));
    if (table.policy().keeps_usage) table.format().usage_of(rows_[number]) = usage;
  }
  update(table, tick);
}

void GradientSums::clip(const OptimizerStack& stack) {
  for (std::size_t number = 0; number < gradients_.size(); ++number) {
    const float* gradient = gradients_[number];
    const float factor = stack.clip_factor(kernels::sum_of_squares({gradient, width_}));
    if (factor == 1) continue;
    float* clipped = sums_.data() + number * width_;
    std::transform(gradient, gradient + width_, clipped, [=](float value) { return value * factor; });
    gradients_[number] = clipped;
  }
}

void GradientSums::find_rows(const GrowingTable& table, const Tick& tick) {
  newcomers_.clear();
  std::array<std::uint64_t, Table::kGroup> unknown{};
  std::array<std::size_t, Table::kGroup> numbers{};
  std::array<const void*, Table::kGroup> found{};
  for (std::size_t number = 0; number < rows_.size();) {
    std::size_t count = 0;
    for (; number < rows_.size() && count < unknown.size(); ++number) {
      if (rows_[number] != nullptr) {
        note_change(number, rows_[number]);
      } else {
        unknown[count] = keys()[number];
        numbers[count++] = number;
      }
    }
    table.find({unknown.data(), count}, found.data());
    for (std::size_t i = 0; i < count; ++i) {
      if (found[i] != nullptr) note_change(numbers[i], rows_[numbers[i]] = const_cast<void*>(found[i]));
      if (found[i] == nullptr) newcomers_.push_back({unknown[i], numbers[i], Usage::first(tick.steps_taken)});
    }
  }
}

void GradientSums::update(const GrowingTable& table, const Tick& tick) {
  const RowFormat& format = table.format();
  const TableShape& shape = format.shape();
  targets_.resize(changing_.size());
  widened_.resize(shape.is_fp16 ? changing_.size() * width_ : 0);
  for (std::size_t i = 0; i < changing_.size(); ++i) {
    float* weights = shape.is_fp16 ? &widened_[i * width_] : static_cast<float*>(changing_[i]);
    if (shape.is_fp16) shape.read(changing_[i], width_, weights);
    targets_[i] = {weights, format.state_of(changing_[i]), gradients_[numbers_[i]]};
  }
  for (std::size_t part = format.stretches().size(); part-- > 0;) {
    for (std::size_t i = changing_.size(); part == 0 && table.policy().has_frozen_rows && i-- > 0;) {
      if (format.usage_of(changing_[i]).count != Usage::kFrozen) continue;
      targets_[i] = targets_.back();
      targets_.pop_back();
    }
    kernels::update(format.stack().step(part, tick), format.stretches()[part], targets_);
  }
  const Random noise = Random(table.seed(), Stream::kRounding).at(tick.steps_taken);
  for (std::size_t i = 0; shape.is_fp16 && i < changing_.size(); ++i) {
    kernels::to_fp16({&widened_[i * width_], width_}, static_cast<std::uint16_t*>(changing_[i]),
                     static_cast<std::uint32_t>(noise.bits(keys()[numbers_[i]])));
  }
  changing_.clear();
  numbers_.clear();
}

}  // namespace shoal
