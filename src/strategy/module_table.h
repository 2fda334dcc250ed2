#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "strategy/exchange.h"

namespace shoal {

/// A growing embedding table inside a user's PyTorch module, keyed by any 64-bit ids. Lookups need no other worker, so
/// a module may use the table any number of times in a step, or not at all. Gradients wait here until the step ends.
///
/// Outside a run the table has an exchange of its own, with one replica. `join` moves it into a run's exchange. One
/// thread at a time may use it.
class ModuleTable {
 public:
  ModuleTable(const GrowingTable::Options& options, const OptimizerOptions& optimizer);

  std::size_t width() const { return options_.width; }
  std::uint64_t rows();

  /// Copies the row of each id to `out`. An id without a row gets its initial weights in training, and zeros otherwise.
  void look_up(std::span<const std::uint64_t> ids, bool training, float* out);
  void add_gradients(std::span<const std::uint64_t> ids, const float* gradients);
  void drop_gradients();

  /// Applies the waiting gradients, if there are any and the table is not in a run.
  void step_alone();

  /// Gives the table's weights to a run whose workers have not started. The optimizer starts anew.
  void join(std::shared_ptr<Exchange> exchange, std::string name);
  /// Returns another table object for the same rows of the run, without the weights that were kept.
  std::shared_ptr<ModuleTable> another_view() const;
  /// Makes the table use `replica` from now on, and read for whichever step `step` holds. Call it in a worker.
  void attach(Exchange::Replica& replica, const std::optional<ReplicaStep>& step);
  /// Moves the waiting gradients to the replica's accessor.
  void post();
  /// Copies the present weights, which the table will have after `leave`.
  void keep();
  /// Takes the table out of its exchange.
  void leave();

  /// Returns the present weights or, in a run's supervisor, those that were kept. Its keys are `mix` of the ids.
  FrozenTable snapshot();
  void set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights);

 private:
  ModuleTable(const GrowingTable::Options& options, Optimizer optimizer);
  void add_to_exchange(std::shared_ptr<Exchange> exchange, std::string name);
  void make_own_exchange();

  GrowingTable::Options options_;
  Optimizer optimizer_;
  FrozenTable frozen_;  ///< The weights while `exchange_` is null. In a run, it has those that were kept.
  std::shared_ptr<Exchange> exchange_;  ///< It is made when training first needs it.
  std::size_t number_ = 0;
  std::optional<Exchange::Replica> own_replica_;  ///< It is set only outside a run.
  std::optional<ReplicaStep> own_step_;
  TableAccessor* accessor_ = nullptr;  ///< It is null in a run's supervisor.
  const std::optional<ReplicaStep>* step_ = nullptr;

  Lookup lookup_;
  Lookup gradient_lookup_;
  Buffer<std::uint64_t> keys_;
  Buffer<std::uint64_t> waiting_keys_;
  Buffer<float> waiting_gradients_;
};

}  // namespace shoal
