#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "strategy/module_table.h"

namespace shoal {

/// Keeps the copies of a user's PyTorch module in step, one in each worker. Under all-reduce, each worker has its own
/// optimizer for the dense parameters and gets the summed gradients. Otherwise the servers have the optimizer, and each
/// worker gets their weights.
///
/// The supervisor makes it. Each worker's process then uses its inherited copy, for its one replica.
class ModuleExchange {
 public:
  /// Joins `tables` to the exchange, under their `names`.
  ModuleExchange(std::shared_ptr<Exchange> exchange, std::vector<std::shared_ptr<ModuleTable>> tables,
                 const std::vector<std::string>& names);

  Exchange& exchange() const { return *exchange_; }
  /// Sets up an all-reduce for `size` dense gradients, whose tensors begin at `starts`. Call either this or
  /// `serve_layers`, before the workers start.
  void sum_layers(std::size_t size, std::span<const std::size_t> starts);
  /// Puts the dense parameters and their optimizer on the servers.
  void serve_layers(std::vector<Parameter> tensors, std::vector<float> initial, const OptimizerOptions& optimizer);

  /// Returns the tables that a worker in the supervisor's process must use in place of those that were given. Call it
  /// before `enter`.
  std::vector<std::shared_ptr<ModuleTable>> separate_tables();
  /// Makes this copy of the object serve `replica`. Call it in the worker.
  void enter(std::size_t replica);
  /// Begins a step. `rate_factors` multiply the learning rates: first that of the dense parameters, then each table's.
  void begin_step(const ReplicaStep& step, std::span<const double> rate_factors);
  /// Returns the array for the replica's next dense gradients. On servers, it also brings `weights` up to date.
  std::span<float> fresh_gradients();
  /// Says that the dense gradients are final from position `first` on.
  void ready(std::size_t first) const { sum_->ready(replica_index_, 0, first); }
  /// Sums all replicas' gradients. The result holds until the replica's next call.
  std::span<float> all_reduce() const;
  std::span<const float> weights() { return replica_->layers().weights(); }
  /// Applies the step's gradients, and returns what `Exchange::Replica::end_step` does.
  bool end_step();
  void flush() { replica_->flush(); }
  std::vector<std::string_view> all_gather(std::string_view message) const { return gather_(replica_index_, message); }

 private:
  std::shared_ptr<Exchange> exchange_;
  std::vector<std::shared_ptr<ModuleTable>> tables_;
  AllGather gather_;
  std::optional<AllReduce> sum_;
  std::span<float> sums_;

  std::size_t replica_index_ = 0;
  std::optional<Exchange::Replica> replica_;
  std::optional<ReplicaStep> step_;  ///< The present step. It is unset between steps.
};

}  // namespace shoal
