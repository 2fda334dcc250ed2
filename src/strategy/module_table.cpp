#include "strategy/module_table.h"

#include <algorithm>

#include "base/cpu.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Tables need well-mixed keys, and users' ids are often small numbers.
void append_keys(std::span<const std::uint64_t> ids, Buffer<std::uint64_t>& keys) {
  keys.resize(keys.size() + ids.size());
  std::transform(ids.begin(), ids.end(), keys.end() - ids.size(), mix);
}

}  // namespace

ModuleTable::ModuleTable(const GrowingTable::Options& options, const OptimizerOptions& optimizer)
    : options_(options),
      optimizer_(optimizer, Optimizer::Part::kSparse),
      frozen_(FrozenTable::from_rows({}, {}, options.width)) {}

std::uint64_t ModuleTable::rows() const {
  if (!live_) return frozen_.rows();
  std::uint64_t total = 0;
  for (std::size_t shard = 0; shard < live_->group->lanes(); ++shard) total += live_->shared.table().rows(shard);
  return total;
}

void ModuleTable::look_up(std::span<const std::uint64_t> ids, bool training, float* out) {
  step_alone();
  if (training && !live_) go_live(Group::make(1, 1, false));
  keys_.resize(0);
  append_keys(ids, keys_);
  lookup_.set_keys(keys_);
  if (training) {
    lookup_.fetch_for_training(live_->shared.table());
  } else {
    const Table& table = live_ ? static_cast<const Table&>(live_->shared.table()) : frozen_;
    lookup_.fetch(table, [&](std::size_t /*slot*/, float* weights) { std::fill_n(weights, width(), 0.0F); });
  }
  for (const std::size_t slot : lookup_.slots()) out = std::copy_n(lookup_.weights() + slot * width(), width(), out);
}

void ModuleTable::add_gradients(std::span<const std::uint64_t> ids, const float* gradients) {
  append_keys(ids, waiting_keys_);
  waiting_gradients_.append({gradients, ids.size() * width()});
}

void ModuleTable::drop_gradients() {
  waiting_keys_.resize(0);
  waiting_gradients_.resize(0);
}

void ModuleTable::step_alone() {
  if (in_run_ || waiting_keys_.empty()) return;
  if (!live_) go_live(Group::make(1, 1, false));
  post(0);
  update();
}

void ModuleTable::post(std::size_t lane) {
  if (!live_->port) live_->port.emplace(live_->shared, lane);
  const float* gradient = waiting_gradients_.data();
  const Lookup& lookup = live_->port->pull(waiting_keys_);
  float* sums = live_->port->gradients();
  for (const std::size_t slot : lookup.slots()) {
    std::transform(gradient, gradient + width(), sums + slot * width(), sums + slot * width(), std::plus());
    gradient += width();
  }
  drop_gradients();
}

void ModuleTable::update() {
  const FlushDenormals flush;
  live_->port->update(live_->steps++);
}

void ModuleTable::go_live(std::shared_ptr<const Group> group) {
  const Group& lanes = *group;
  live_.reset(new Live{std::move(group), SharedTable(lanes, options_, optimizer_)});
  for (const FrozenTable::Part& part : frozen_.parts()) {
    for (std::size_t i = 0; i < part.keys.size(); ++i) {
      std::copy_n(part.weights.data() + i * width(), width(), live_->shared.table().insert(part.keys[i]));
    }
  }
}

void ModuleTable::freeze() {
  step_alone();
  if (live_) keep();
  live_.reset();
}

void ModuleTable::join(std::shared_ptr<const Group> group) {
  freeze();
  go_live(std::move(group));
  in_run_ = true;
}

void ModuleTable::keep() { frozen_ = FrozenTable::copy_of(live_->shared.table(), usable_cores()); }

void ModuleTable::leave() {
  live_.reset();
  in_run_ = false;
}

void ModuleTable::copy_rows(std::uint64_t* ids, float* weights) {
  // In a run this shows the weights of the moment, and must not disturb those that were kept.
  const FrozenTable table = live_ ? FrozenTable::copy_of(live_->shared.table(), usable_cores()) : frozen_;
  table.copy_rows(ids, weights);
  std::transform(ids, ids + table.rows(), ids, unmix);
}

void ModuleTable::set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights) {
  if (in_run_) throw InputError("the rows of a shoal.torch table cannot be replaced during a run.");
  Buffer<std::uint64_t> keys;
  append_keys(ids, keys);
  frozen_ = FrozenTable::from_rows(keys, weights, width());
  live_.reset();
  drop_gradients();
}

}  // namespace shoal
