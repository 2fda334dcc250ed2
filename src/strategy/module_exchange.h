#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "strategy/module_table.h"

namespace shoal {

/// Keeps the replicas of a user's module in step, one in each worker. Under all-reduce each has its own optimizer for
/// the layers, and gets the summed gradients. Otherwise the servers have it, and each gets their weights.
///
/// The supervisor makes it. Each worker's process then uses its inherited copy, for its one replica.
class ModuleExchange {
 public:
  /// Joins `tables` to the exchange, under their `names`.
  ModuleExchange(std::shared_ptr<Exchange> exchange, std::vector<std::shared_ptr<ModuleTable>> tables,
                 const std::vector<std::string>& names);

  Exchange& exchange() const { return *exchange_; }
  /// Call one of these before the workers start. `starts` are the offsets of the tensors.
  void sum_layers(std::size_t size, std::span<const std::size_t> starts);
  void serve_layers(std::vector<Parameter> tensors, std::vector<float> initial, const OptimizerOptions& optimizer);

  /// For a worker in the supervisor's process, before it enters: the tables that it must use in place of those given.
  std::vector<std::shared_ptr<ModuleTable>> separate_tables();
  void enter(std::size_t replica);
  /// The factors are those of the learning rates: the layers', then each table's.
  void begin_step(const ReplicaStep& step, std::span<const double> rate_factors);
  /// Where the replica puts its next gradients. On servers, `weights` are then up to date for them.
  std::span<float> fresh_gradients();
  /// As for `AllReduce`.
  void ready(std::size_t first) const { sum_->ready(replica_index_, 0, first); }
  /// Sums all replicas' gradients. The result holds until the replica's next call.
  std::span<float> all_reduce() const;
  std::span<const float> weights() { return replica_->layers().weights(); }
  /// As for `Exchange::Replica`.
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
  std::optional<ReplicaStep> step_;  ///< Unset between turns.
};

}  // namespace shoal
