#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "comm/all_gather.h"
#include "state/parameter_store.h"
#include "strategy/remote_table_reader.h"
#include "strategy/server_set.h"
#include "strategy/shared_layers.h"
#include "strategy/shared_table.h"

namespace shoal {

/// Keeps a model's dense parameters and embedding tables in step between replicas. It puts each part in shared memory
/// or on servers, as the plan says, and gives each replica accessors for them.
///
/// The supervisor of each host makes it and adds the parts before the workers start. The object must not move.
class Exchange {
 public:
  Exchange(std::shared_ptr<const ReplicaGroup> group, const StrategyPlan& plan, NetworkAccess access,
           const ClipOptions& clip = {});

  const ReplicaGroup& group() const { return *group_; }
  const StrategyPlan& plan() const { return plan_; }
  const NetworkAccess& access() const { return access_; }

  /// Adds the dense parameters. Each replica has `threads` that compute their gradients.
  void add_layers(LayersSpec spec, std::size_t threads = 1);
  /// Adds an embedding table, and returns its number.
  std::size_t add_table(TableSpec spec);
  /// Returns this host's values. Fill them, and then call `start_at`, before the workers start.
  ParameterStore& parameter_store() { return parameter_store_; }
  void start_at(std::uint64_t steps_taken);
  std::uint64_t first_step() const { return first_step_; }

  /// The memory in which this host keeps the model, for workers that train on devices and write their results back.
  struct HostCopy {
    std::span<float> layers;  ///< These are the values of a `DenseSlice`.
    const OptimizerStack* optimizers = nullptr;
    std::vector<GrowingTable*> tables;
  };
  /// The dense parameters must be all-reduced, and the host must have just one copy or shard of each table.
  const HostCopy& host_copy() const { return host_copy_; }

  // The supervisor calls these while the replicas are idle. The weights are their moving average, if there is one.
  std::vector<float> averaged_layers();
  const LiveTable& table(std::size_t number);
  std::uint64_t table_rows();
  /// Returns the shape in which a table holds its weights, wherever that is.
  const TableShape& stored_shape(std::size_t number) const { return tables_[number].shape; }
  /// Returns null unless each host has a copy of the table.
  const SharedTable* shared_table(std::size_t number) const { return tables_[number].shared.get(); }

  /// One replica's view of the exchange: its accessors for each part of the model, and the end of each step. It is
  /// made, used and destroyed on that replica's thread.
  class Replica {
   public:
    Replica(Exchange& exchange, std::size_t replica);

    LayerAccessor& layers() { return *layers_; }
    TableAccessor& table(std::size_t number) { return *tables_[number]; }
    /// Returns all tables to score with between steps. Without a moving average, they give the weights themselves.
    std::vector<const EmbeddingTable*> averaged_tables() const;

    /// Applies the gradients in all accessors. Unless training is fully asynchronous, it passes a barrier. Returns
    /// false if some gradients were too stale, and the replica must retry the step.
    bool end_step(const ReplicaStep& step);
    /// Waits until all replicas see the same model. They all call it after a run of steps.
    void flush();

   private:
    Exchange& exchange_;
    std::size_t replica_;
    std::unique_ptr<Client> servers_;
    std::unique_ptr<Client> shards_;
    std::unique_ptr<LayerAccessor> layers_;
    std::vector<std::unique_ptr<TableAccessor>> tables_;
    std::vector<Accessor*>
        /// The tables come first, because their exchange can run while that of the dense parameters is under way.
        accessors_;
    std::uint64_t steps_taken_;
    Writer outgoing_;
  };

 private:
  /// Where one embedding table is kept: in this host's shared memory, or in a store on servers.
  struct TableLocation {
    std::unique_ptr<SharedTable> shared;
    std::uint32_t store = 0;
    TableShape shape;
    bool is_capped = false;
    std::optional<RemoteTableReader> served;
  };

  ServerSet& table_servers() { return shards_ ? *shards_ : *servers_; }

  std::shared_ptr<const ReplicaGroup> group_;
  StrategyPlan plan_;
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
  std::deque<TableLocation> tables_;
  HostCopy host_copy_;
};

}  // namespace shoal
