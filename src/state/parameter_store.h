#pragma once

#include <map>
#include <memory>

#include "base/hosts.h"
#include "embedding/admission.h"
#include "graph/parameters.h"
#include "optim/dense_slice.h"
#include "state/snapshot.h"

namespace shoal {

/// The dense parameters of a model: their tensors, their first values and their optimizers.
struct LayersSpec {
  std::vector<Parameter> tensors;
  std::vector<float> initial;
  OptimizerStack optimizers;
};

/// What is needed to make one embedding table for training: its name, its shape and policy, and its optimizers.
struct TableSpec {
  std::string name;
  GrowingTable::Options options;
  OptimizerStack optimizers;
  const FrozenTable* initial = nullptr;  ///< The first rows, if any. They must last until the store is filled.
};

/// Holds one host's share of the weights and optimizer state, for its replicas or its servers, and takes and restores
/// snapshots of them.
///
/// The values lie in shared memory, so they outlast any worker or server. Only the supervisor calls this class, and
/// only while nothing trains.
class ParameterStore {
 public:
  ParameterStore(std::shared_ptr<Arena> arena, const Hosts& hosts) : arena_(std::move(arena)), hosts_(hosts) {}

  /// Declares the dense parameters. Unless they `are_spread` over servers, each host has all of them.
  void add_layers(LayersSpec spec, bool are_spread);
  /// Allocates a range of the dense parameters here. Returns the values of its `DenseSlice`.
  std::span<float> allocate_layers(Range range);
  /// Declares a table, and returns its number. `shard_hosts` gives the host of each shard. If it is empty, each host
  /// has all rows, as shard 0.
  std::size_t add_table(TableSpec spec, std::vector<std::size_t> shard_hosts);
  /// Allocates a shard of a table here. The rows that it evicts are added to `evictions`, unless another host counts
  /// them.
  GrowingTable& allocate_shard(std::size_t table, std::size_t part, std::atomic<std::uint64_t>& evictions);

  /// Returns whether some table rows are not on the first host.
  bool has_remote_rows() const;
  /// Returns whether so many of this host's rows have changed since the last snapshot that their copies cost much
  /// memory.
  bool has_large_undo_log() const;

  /// Fills the tables with their initial rows. Call either this or `restore`, once all parts are allocated.
  void initialize();
  /// Loads a snapshot. All hosts call it, with snapshots that differ only in their rows and together have each row
  /// once. A snapshot may lack all that follows the weights, or all that follows the optimizers' state.
  void restore(const Snapshot& snapshot, ReadMode read_mode);

  /// Takes a snapshot and passes it to `commit`. All hosts call it with their workers' state, and the first host's
  /// snapshot has everything but the other hosts' rows.
  ///
  /// Earlier snapshots of this store lose their rows at the moment at which `commit` is called, and nothing can fail in
  /// between.
  void take_snapshot(std::uint64_t steps, std::vector<std::string> worker_states,
                     const std::function<void(Snapshot)>& commit);

 private:
  /// The shards of one embedding table that lie on this host. Snapshots share ownership of it.
  struct TableShards {
    std::shared_ptr<Arena> arena;
    TableSpec spec;
    std::vector<std::size_t> shard_hosts;
    std::map<std::size_t, GrowingTable> parts;

    RowFormat format{spec.options.width, spec.options.policy, spec.optimizers};
    bool counts_pending = false;  ///< Whether it counts the ids that the previous table has yet to admit.

    void put(const Page& page, std::size_t row_size);
    void read(ReadMode read_mode, const PageSink& use);
  };

  std::size_t layer_vectors() const { return DenseSlice::vectors(layers_->optimizers); }
  void restore_layers(const std::vector<SavedTensor>& saved);
  std::vector<SavedTensor> assemble_layers(std::span<Reader> messages) const;

  std::shared_ptr<Arena> arena_;
  const Hosts& hosts_;
  std::optional<LayersSpec> layers_;
  bool layers_are_spread_ = false;
  std::vector<std::pair<Range, std::span<float>>> slices_;
  std::vector<std::shared_ptr<TableShards>> tables_;
};

}  // namespace shoal
