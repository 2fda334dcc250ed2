#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "strategy/exchange.h"

namespace shoal {

/// A growing table inside a user's module, keyed by any 64-bit ids. Lookups need no other worker, so a module may use
/// it any number of times in a step, or not at all. Gradients wait here until the step ends.
///
/// On its own it has an exchange of one replica. `join` moves it into a run's. One thread at a time may use it.
class ModuleTable {
 public:
  ModuleTable(const GrowingTable::Options& options, const OptimizerOptions& optimizer);

  std::size_t width() const { return options_.width; }
  std::uint64_t rows();

  /// Copies the row of each id to `out`. An id without a row gets its first weights in training, and zeros otherwise.
  void look_up(std::span<const std::uint64_t> ids, bool training, float* out);
  void add_gradients(std::span<const std::uint64_t> ids, const float* gradients);
  void drop_gradients();

  /// Outside a run: applies the waiting gradients, if there are any.
  void step_alone();

  /// Gives its weights to a run whose workers have not started. The optimizer starts anew.
  void join(std::shared_ptr<Exchange> exchange, std::string name);
  /// Another table for the same rows of the run that it has joined, and without the weights that were kept.
  std::shared_ptr<ModuleTable> second_view() const;
  /// In a worker: from now on it uses this replica, and is read for the turn that `step` holds.
  void attach(Exchange::Replica& replica, const std::optional<ReplicaStep>& step);
  /// Moves the waiting gradients to the replica's accessor.
  void post();
  /// Notes the present weights as those to `leave` with.
  void keep();
  void leave();

  /// The weights of the moment or, in a run's supervisor, those that were kept. Its keys are `mix` of the ids.
  FrozenTable snapshot();
  void set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights);

 private:
  ModuleTable(const GrowingTable::Options& options, Optimizer optimizer);
  void go_live(std::shared_ptr<Exchange> exchange, std::string name);
  void go_live_alone();

  GrowingTable::Options options_;
  Optimizer optimizer_;
  FrozenTable frozen_;                  ///< The weights while `exchange_` is null. In a run, those that were kept.
  std::shared_ptr<Exchange> exchange_;  ///< Made when training first needs it.
  std::size_t number_ = 0;
  std::optional<Exchange::Replica> own_replica_;  ///< Set outside a run.
  std::optional<ReplicaStep> own_step_;
  TableAccessor* accessor_ = nullptr;  ///< Null in a run's supervisor.
  const std::optional<ReplicaStep>* step_ = nullptr;

  Lookup lookup_;
  Lookup graded_;
  Buffer<std::uint64_t> keys_;
  Buffer<std::uint64_t> waiting_keys_;
  Buffer<float> waiting_gradients_;
};

}  // namespace shoal
