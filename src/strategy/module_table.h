#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "embedding/frozen_table.h"
#include "strategy/shared_table.h"

namespace shoal {

/// A growing table inside a user's module, keyed by any 64-bit ids. Lookups need no other worker, so a module may use
/// it any number of times in a step, or not at all. Gradients wait here until the step ends.
///
/// On its own it is a group of one lane. `join` moves it into a run's group. One thread at a time may use it.
class ModuleTable {
 public:
  ModuleTable(const GrowingTable::Options& options, const OptimizerOptions& optimizer);

  std::size_t width() const { return options_.width; }
  std::uint64_t rows() const;

  /// Copies the row of each id to `out`. An id without a row gets its first weights in training, and zeros otherwise.
  void look_up(std::span<const std::uint64_t> ids, bool training, float* out);
  void add_gradients(std::span<const std::uint64_t> ids, const float* gradients);
  void drop_gradients();

  /// Outside a run: applies the waiting gradients, if there are any.
  void step_alone();

  /// Copies the weights into the arena of a run whose workers have not started. The optimizer starts anew.
  void join(std::shared_ptr<const Group> group);
  /// Between `join` and `leave`, each lane ends a step with `post`, a barrier, `update` and a barrier.
  void post(std::size_t lane);
  void update();
  /// Notes the present weights as those to `leave` with.
  void keep();
  void leave();

  /// Writes `rows()` ids and their weights.
  void copy_rows(std::uint64_t* ids, float* weights);
  void set_rows(std::span<const std::uint64_t> ids, std::span<const float> weights);

 private:
  struct Live {
    std::shared_ptr<const Group> group;
    SharedTable shared;
    std::optional<SharedTable::Port> port;
    std::uint64_t steps = 0;
  };

  void go_live(std::shared_ptr<const Group> group);
  /// Makes `frozen_` the only copy.
  void freeze();

  GrowingTable::Options options_;
  Optimizer optimizer_;
  FrozenTable frozen_;          ///< The weights while `live_` is null. In a run, those that were kept.
  std::unique_ptr<Live> live_;  ///< Made when training first needs it.
  bool in_run_ = false;

  Lookup lookup_;
  Buffer<std::uint64_t> keys_;
  Buffer<std::uint64_t> waiting_keys_;
  Buffer<float> waiting_gradients_;
};

}  // namespace shoal
