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
  for (auto& table : tables_) table = table->another_view();
  return tables_;
}

void ModuleExchange::enter(std::size_t replica) {
  replica_index_ = replica;
  replica_.emplace(*exchange_, replica);
  for (const auto& table : tables_) table->attach(*replica_, step_);
}

void ModuleExchange::begin_step(const ReplicaStep& step, std::span<const double> rate_factors) {
  step_ = step;
  if (!sum_) replica_->layers().rate_factor = rate_factors[0];
  for (std::size_t table = 0; table < tables_.size(); ++table)
    replica_->table(table).rate_factor = rate_factors[table + 1];
}

std::span<float> ModuleExchange::fresh_gradients() {
  if (sum_) {
    sum_->begin(replica_index_);
    return sum_->input(replica_index_);
  }
  replica_->layers().pull(*step_);
  return replica_->layers().fresh_gradients(0);
}

std::span<float> ModuleExchange::all_reduce() const {
  const ReplicaGroup& group = exchange_->group();
  ready(0);
  group.barrier(replica_index_);
  const Range mine = sum_->await_share(replica_index_);
  sum_->reduce(mine.begin, sums_.subspan(mine.begin, mine.size()));
  group.barrier(replica_index_);
  return sums_;
}

bool ModuleExchange::end_step() {
  const PhaseScope exchanging(Phase::kExchange);
  for (const auto& table : tables_) table->post();
  return replica_->end_step(*std::exchange(step_, std::nullopt));
}

}  // namespace shoal
