#include "embedding/gradient_sums.h"

#include <algorithm>
#include <array>

#include "embedding/rare_decay.h"

namespace shoal {

void GradientSums::reset() {
  added_keys_.resize(0);
  added_rows_.resize(0);
  added_gradients_.resize(0);
}

void GradientSums::add(std::span<const std::uint64_t> keys, const float* gradients, const void* const* rows) {
  const std::size_t first = added_keys_.size();
  added_keys_.append(keys);
  added_rows_.resize(added_keys_.size());
  added_gradients_.resize(added_keys_.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    added_rows_[first + i] = rows != nullptr ? rows[i] : nullptr;
    added_gradients_[first + i] = gradients + i * width_;
  }
}

void GradientSums::sum_up() {
  unique_.assign(added_keys_);
  const std::span<const std::uint32_t> firsts = unique_.firsts();
  keys_.resize(firsts.size());
  rows_.resize(firsts.size());
  for (std::size_t number = 0; number < firsts.size(); ++number) {
    keys_[number] = added_keys_[firsts[number]];
    // The caller owns the row, so it may write what others only read.
    rows_[number] = const_cast<void*>(added_rows_[firsts[number]]);
  }
  sums_.resize(firsts.size() * width_);
  std::fill(sums_.begin(), sums_.end(), 0.0F);
  kernels::add_rows(added_gradients_, unique_.numbers().data(), width_, sums_.data());
}

void GradientSums::apply(GrowingTable& table, const UpdateContext& context) {
  sum_up();
  if (table.format().stack().clip.norm) clip(table.format().stack());
  steps_.clear();
  for (std::size_t part = 0; part < table.format().update_ranges().size(); ++part)
    steps_.push_back(table.format().stack().step(part, context));

  // A few rows at a time go through all passes, while they are in the first cache.
  constexpr std::size_t kAtOnce = 32;
  find_rows(table, context);
  const auto some_from = [&](std::size_t first) {
    return Range{std::min(first, changing_.size()), std::min(first + kAtOnce, changing_.size())};
  };
  table.prefetch_rows(changing(some_from(0)));
  for (Range some = some_from(0); some.size() > 0; some = some_from(some.end)) {
    table.prefetch_rows(changing(some_from(some.end)));
    table.preserve(changing(some));
    update(table, some, context);
    for (std::size_t i = some.begin; table.policy().keeps_usage && i < some.end; ++i)
      table.format().usage_of(changing_[i]).touch(context.steps_taken);
  }

  // Making room moves rows, so it comes after those have been updated.
  admission_.select(table, candidates_, context.steps_taken);
  const std::size_t residents = changing_.size();
  for (const auto& [key, number, usage] : candidates_) {
    note_change(number, rows_[number] = table.insert(key));
    if (table.policy().keeps_usage) table.format().usage_of(rows_[number]) = usage;
  }
  update(table, {residents, changing_.size()}, context);
}

void GradientSums::clip(const OptimizerStack& stack) {
  for (std::size_t number = 0; number < keys_.size(); ++number) {
    const std::span<float> gradient(sums_.data() + number * width_, width_);
    const float factor = stack.clip_factor(kernels::sum_of_squares(gradient));
    for (float& value : gradient) value *= factor;
  }
}

void GradientSums::find_rows(const GrowingTable& table, const UpdateContext& context) {
  candidates_.clear();
  changing_.clear();
  numbers_.clear();
  std::array<std::uint64_t, EmbeddingTable::kGroup> unknown{};
  std::array<std::size_t, EmbeddingTable::kGroup> numbers{};
  std::array<const void*, EmbeddingTable::kGroup> found{};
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
      if (found[i] == nullptr) candidates_.push_back({unknown[i], numbers[i], Usage::first(context.steps_taken)});
    }
  }
}

void GradientSums::update(const GrowingTable& table, Range some, const UpdateContext& context) {
  const RowFormat& format = table.format();
  const TableShape& shape = format.shape();
  const std::span<void* const> rows = changing(some);
  const std::size_t* numbers = numbers_.data() + some.begin;
  targets_.resize(rows.size());
  widened_.resize(shape.is_fp16 ? rows.size() * width_ : 0);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    float* weights = shape.is_fp16 ? &widened_[i * width_] : static_cast<float*>(rows[i]);
    if (shape.is_fp16) shape.read(rows[i], width_, weights);
    targets_[i] = {weights, format.state_of(rows[i]), sum(numbers[i])};
  }
  const OptimizerStack& stack = format.stack();
  if (stack.average) averager_.begin(format, rows, targets_, context.steps_taken);
  if (stack.rare_decay > 0) decay_rare_rows(format, rows, targets_, context.steps_taken);
  for (std::size_t part = steps_.size(); part-- > 0;) {
    for (std::size_t i = rows.size(); part == 0 && table.policy().has_frozen_rows && i-- > 0;) {
      if (format.usage_of(rows[i]).count != Usage::kFrozen) continue;
      targets_[i] = targets_.back();
      targets_.pop_back();
    }
    kernels::update(steps_[part], format.update_ranges()[part], targets_);
  }
  if (shape.is_fp16) store_fp16(table, some, context.steps_taken);
  if (stack.average) averager_.finish(format, context.steps_taken);
}

void GradientSums::store_fp16(const GrowingTable& table, Range some, std::uint64_t steps_taken) {
  const Random noise = Random(table.seed(), Stream::kRounding).at(steps_taken);
  for (std::size_t i = some.begin; i < some.end; ++i) {
    const std::span<float> weights(&widened_[(i - some.begin) * width_], width_);
    auto* stored = static_cast<std::uint16_t*>(changing_[i]);
    kernels::to_fp16(weights, stored, static_cast<std::uint32_t>(noise.bits(keys()[numbers_[i]])));
    // The average follows the weights as they are stored.
    if (table.format().stack().average) kernels::from_fp16(stored, weights);
  }
}

}  // namespace shoal
