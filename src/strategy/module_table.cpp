#include "strategy/module_table.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Appends the key of each id. Tables need well-mixed keys, and users' ids are often small numbers.
void append_keys(std::span<const std::uint64_t> ids, Buffer<std::uint64_t>& keys) {
  keys.resize(keys.size() + ids.size());
  std::transform(ids.begin(), ids.end(), keys.end() - ids.size(), mix);
}

}  // namespace

ModuleTable::ModuleTable(const GrowingTable::Options& options, const OptimizerOptions& optimizer)
    : ModuleTable(options, Optimizer(optimizer, Optimizer::Part::kSparse)) {}

ModuleTable::ModuleTable(const GrowingTable::Options& options, Optimizer optimizer)
    : options_(options), optimizer_(std::move(optimizer)), frozen_(FrozenTable::from_rows({}, {}, {options.width})) {}

std::shared_ptr<ModuleTable> ModuleTable::another_view() const {
  std::shared_ptr<ModuleTable> view(new ModuleTable(options_, optimizer_));
  view->exchange_ = exchange_;
  view->number_ = number_;
  return view;
}

std::uint64_t ModuleTable::rows() {
  step_alone();
  return accessor_ != nullptr ? accessor_->table().rows() : frozen_.rows();
}

void ModuleTable::look_up(std::span<const std::uint64_t> ids, bool training, float* out) {
  const PhaseScope looking_up(Phase::kLookup);
  step_alone();
  if (training && !exchange_) make_own_exchange();
  keys_.resize(0);
  append_keys(ids, keys_);
  const Lookup* lookup = &lookup_;
  if (accessor_ != nullptr && *step_ && training) {
    lookup = &accessor_->pull(keys_, **step_);
  } else {
    lookup_.set_keys(keys_);
    lookup_.fetch(accessor_ != nullptr ? static_cast<const EmbeddingTable&>(accessor_->table()) : frozen_,
                  [&](std::size_t slot, float* weights) {
                    if (training) return GrowingTable::initial_weights(options_, lookup_.keys()[slot], weights);
                    std::fill_n(weights, width(), 0.0F);
                  });
  }
  for (const std::size_t slot : lookup->slots()) out = std::copy_n(lookup->weights() + slot * width(), width(), out);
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
  if (waiting_keys_.empty() || (exchange_ && !own_replica_)) return;
  if (!exchange_) make_own_exchange();
  post();
  own_replica_->end_step(*own_step_);
  ++own_step_->steps_taken;
}

void ModuleTable::post() {
  gradient_lookup_.set_keys(waiting_keys_, accessor_->shards());
  float* sums = accessor_->fresh_gradients(gradient_lookup_).data();
  const float* gradient = waiting_gradients_.data();
  for (const std::size_t slot : gradient_lookup_.slots()) {
    std::transform(gradient, gradient + width(), sums + slot * width(), sums + slot * width(), std::plus());
    gradient += width();
  }
  drop_gradients();
}

void ModuleTable::add_to_exchange(std::shared_ptr<Exchange> exchange, std::string name) {
  exchange_ = std::move(exchange);
  number_ = exchange_->add_table({std::move(name), options_, optimizer_, &frozen_});
}

void ModuleTable::make_own_exchange() {
  add_to_exchange(std::make_shared<Exchange>(ReplicaGroup::make(1, 1, false), StrategyPlan(), NetworkAccess()), "");
  exchange_->parameter_store().initialize();
  own_step_ = ReplicaStep();
  attach(own_replica_.emplace(*exchange_, 0), own_step_);
}

void ModuleTable::attach(Exchange::Replica& replica, const std::optional<ReplicaStep>& step) {
  accessor_ = &replica.table(number_);
  step_ = &step;
}

void ModuleTable::join(std::shared_ptr<Exchange> exchange, std::string name) {
  frozen_ = snapshot();
  leave();
  add_to_exchange(std::move(exchange), std::move(name));
}

void ModuleTable::keep() { frozen_ = exchange_->table(number_).snapshot(); }

void ModuleTable::leave() {
  accessor_ = nullptr;
  own_replica_.reset();
  exchange_.reset();
}

FrozenTable ModuleTable::snapshot() {
  step_alone();
  return accessor_ != nullptr ? accessor_->table().snapshot() : frozen_;
}

void ModuleTable::set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights) {
  if (exchange_ && !own_replica_) throw InputError("the rows of a shoal.torch table cannot be replaced during a run.");
  Buffer<std::uint64_t> keys;
  append_keys(ids, keys);
  frozen_ = FrozenTable::from_rows(keys, weights, {width(), options_.policy.is_fp16});
  leave();
  drop_gradients();
}

}  // namespace shoal
