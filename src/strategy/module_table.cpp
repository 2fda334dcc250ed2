#include "strategy/module_table.h"

#include <algorithm>

#include "base/stopwatch.h"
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
    : ModuleTable(options, Optimizer(optimizer, Optimizer::Part::kSparse)) {}

ModuleTable::ModuleTable(const GrowingTable::Options& options, Optimizer optimizer)
    : options_(options), optimizer_(std::move(optimizer)), frozen_(FrozenTable::from_rows({}, {}, {options.width})) {}

std::shared_ptr<ModuleTable> ModuleTable::second_view() const {
  std::shared_ptr<ModuleTable> view(new ModuleTable(options_, optimizer_));
  view->exchange_ = exchange_;
  view->number_ = number_;
  return view;
}

std::uint64_t ModuleTable::rows() {
  step_alone();
  return port_ != nullptr ? port_->table().rows() : frozen_.rows();
}

void ModuleTable::look_up(std::span<const std::uint64_t> ids, bool training, float* out) {
  const InPhase looking_up(Phase::kLookup);
  step_alone();
  if (training && !exchange_) go_live_alone();
  keys_.resize(0);
  append_keys(ids, keys_);
  const Lookup* lookup = &lookup_;
  if (port_ != nullptr && *turn_ && training) {
    lookup = &port_->pull(keys_, **turn_);
  } else {
    lookup_.set_keys(keys_);
    lookup_.fetch(port_ != nullptr ? static_cast<const Table&>(port_->table()) : frozen_,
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
  if (waiting_keys_.empty() || (exchange_ && !own_lane_)) return;
  if (!exchange_) go_live_alone();
  post();
  own_lane_->end_turn(*own_turn_);
  ++own_turn_->steps_taken;
}

void ModuleTable::post() {
  graded_.set_keys(waiting_keys_, port_->shards());
  float* sums = port_->fresh_gradients(graded_).data();
  const float* gradient = waiting_gradients_.data();
  for (const std::size_t slot : graded_.slots()) {
    std::transform(gradient, gradient + width(), sums + slot * width(), sums + slot * width(), std::plus());
    gradient += width();
  }
  drop_gradients();
}

void ModuleTable::go_live(std::shared_ptr<Exchange> exchange, std::string name) {
  exchange_ = std::move(exchange);
  number_ = exchange_->add_table({std::move(name), options_, optimizer_, &frozen_});
}

void ModuleTable::go_live_alone() {
  go_live(std::make_shared<Exchange>(Group::make(1, 1, false), Plan(), Access()), "");
  exchange_->holdings().start_anew();
  own_turn_ = Turn();
  attach(own_lane_.emplace(*exchange_, 0), own_turn_);
}

void ModuleTable::attach(Exchange::Lane& lane, const std::optional<Turn>& turn) {
  port_ = &lane.table(number_);
  turn_ = &turn;
}

void ModuleTable::join(std::shared_ptr<Exchange> exchange, std::string name) {
  frozen_ = snapshot();
  leave();
  go_live(std::move(exchange), std::move(name));
}

void ModuleTable::keep() { frozen_ = exchange_->table(number_).snapshot(); }

void ModuleTable::leave() {
  port_ = nullptr;
  own_lane_.reset();
  exchange_.reset();
}

FrozenTable ModuleTable::snapshot() {
  step_alone();
  return port_ != nullptr ? port_->table().snapshot() : frozen_;
}

void ModuleTable::set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights) {
  if (exchange_ && !own_lane_) throw InputError("the rows of a shoal.torch table cannot be replaced during a run.");
  Buffer<std::uint64_t> keys;
  append_keys(ids, keys);
  frozen_ = FrozenTable::from_rows(keys, weights, {width(), options_.policy.is_fp16});
  leave();
  drop_gradients();
}

}  // namespace shoal
