#include "strategy/module_exchange.h"

#include "base/stopwatch.h"

namespace shoal {

ModuleExchange::ModuleExchange(std::shared_ptr<Exchange> exchange, std::vector<std::shared_ptr<ModuleTable>> tables,
                               const std::vector<std::string>& names)
    : exchange_(std::move(exchange)),
      tables_(std::move(tables)),
      gather_(exchange_->group(), &exchange_->group().meter().sparse_bytes) {
  for (std::size_t table = 0; table < tables_.size(); ++table) tables_[table]->join(exchange_, names.at(table));
}

void ModuleExchange::sum_layers(std::size_t size, std::span<const std::size_t> starts) {
  sum_.emplace(exchange_->group(), size, 1, starts);
  sums_ = exchange_->group().arena().make_array<float>(size);
}

void ModuleExchange::serve_layers(std::vector<Parameter> tensors, std::vector<float> initial,
                                  const OptimizerOptions& optimizer) {
  exchange_->add_layers({std::move(tensors), std::move(initial), Optimizer(optimizer, Optimizer::Part::kDense)});
}

std::vector<std::shared_ptr<ModuleTable>> ModuleExchange::separate_tables() {
  for (auto& table : tables_) table = table->second_view();
  return tables_;
}

void ModuleExchange::enter(std::size_t lane) {
  lane_index_ = lane;
  lane_.emplace(*exchange_, lane);
  for (const auto& table : tables_) table->attach(*lane_, turn_);
}

void ModuleExchange::begin_turn(const Turn& turn, std::span<const double> rate_factors) {
  turn_ = turn;
  if (!sum_) lane_->layers().rate_factor = rate_factors[0];
  for (std::size_t table = 0; table < tables_.size(); ++table)
    lane_->table(table).rate_factor = rate_factors[table + 1];
}

std::span<float> ModuleExchange::fresh_gradients() {
  if (sum_) {
    sum_->begin(lane_index_);
    return sum_->input(lane_index_);
  }
  lane_->layers().pull(*turn_);
  return lane_->layers().fresh_gradients(0);
}

std::span<float> ModuleExchange::all_reduce() const {
  const Group& group = exchange_->group();
  ready(0);
  group.barrier(lane_index_);
  const Range mine = sum_->await_share(lane_index_);
  sum_->reduce(mine.begin, sums_.subspan(mine.begin, mine.size()));
  group.barrier(lane_index_);
  return sums_;
}

bool ModuleExchange::end_turn() {
  const InPhase exchanging(Phase::kExchange);
  for (const auto& table : tables_) table->post();
  return lane_->end_turn(*std::exchange(turn_, std::nullopt));
}

}  // namespace shoal
