#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "comm/all_gather.h"
#include "state/parameter_store.h"
#include "strategy/served_rows.h"
#include "strategy/server_set.h"
#include "strategy/shared_layers.h"
#include "strategy/shared_table.h"

namespace shoal {

/// Keeps the layers and tables of a model in step, each where the plan puts it. The supervisor of each host makes it
/// and adds the parts before the workers start. It must not move.
class Exchange {
 public:
  Exchange(std::shared_ptr<const ReplicaGroup> group, const Plan& plan, NetworkAccess access,
           const ClipOptions& clip = {});

  const ReplicaGroup& group() const { return *group_; }
  const Plan& plan() const { return plan_; }
  const NetworkAccess& access() const { return access_; }

  /// Each replica has `threads` that compute their gradients.
  void add_layers(LayersSpec spec, std::size_t threads = 1);
  /// Returns the table's number.
  std::size_t add_table(TableSpec spec);
  /// Fill them, and then call `start_at`, before the workers start.
  ParameterStore& parameter_store() { return parameter_store_; }
  void start_at(std::uint64_t steps_taken);

  // For the supervisor, while the replicas rest.
  std::vector<float> layer_weights();
  const LiveTable& table(std::size_t number);
  std::uint64_t table_rows();
  /// Null unless each host has a copy of the table.
  const SharedTable* shared_table(std::size_t number) const { return tables_[number].shared.get(); }

  /// One replica's side. It is made, used and destroyed on that replica's thread.
  class Replica {
   public:
    Replica(Exchange& exchange, std::size_t replica);

    LayerAccessor& layers() { return *layers_; }
    TableAccessor& table(std::size_t number) { return *tables_[number]; }

    /// Applies the gradients in all accessors. Unless the plan is free, it passes a barrier. False if some were too
    /// stale: then the replica must take the turn `is_retry`.
    bool end_step(const ReplicaStep& step);
    /// All replicas call it after a run of steps. Then all see the same model.
    void flush();

   private:
    Exchange& exchange_;
    std::size_t replica_;
    std::unique_ptr<Client> servers_;
    std::unique_ptr<Client> shards_;
    std::unique_ptr<LayerAccessor> layers_;
    std::vector<std::unique_ptr<TableAccessor>> tables_;
    std::vector<Accessor*>
        accessors_;  ///< The tables first: their exchange can run while the layers' is still under way.
    std::uint64_t steps_taken_;
    Writer description_;
  };

 private:
  struct TablePlace {
    std::unique_ptr<SharedTable> shared;
    std::uint32_t store = 0;
    TableShape shape;
    bool is_capped = false;
    std::optional<ServedRows> served;
  };

  ServerSet& table_servers() { return shards_ ? *shards_ : *servers_; }

  std::shared_ptr<const ReplicaGroup> group_;
  Plan plan_;
  NetworkAccess access_;
  ClipOptions clip_;
  ParameterStore parameter_store_;
  std::uint64_t first_step_ = 0;
  AllGather gather_;
  std::optional<ServerSet> servers_;
  std::optional<ServerSet> shards_;
  std::optional<SharedLayers> shared_layers_;
  std::optional<std::uint32_t> layers_store_;
  std::size_t layers_size_ = 0;
  std::size_t threads_ = 1;
  std::deque<TablePlace> tables_;
};

}  // namespace shoal
