#pragma once

#include <map>
#include <memory>

#include "base/hosts.h"
#include "embedding/admission.h"
#include "model/parameters.h"
#include "state/snapshot.h"

namespace shoal {

struct LayersSpec {
  std::vector<Parameter> tensors;
  std::vector<float> initial;
  OptimizerStack optimizers;
};

struct TableSpec {
  std::string name;
  GrowingTable::Options options;
  OptimizerStack optimizers;
  const FrozenTable* initial = nullptr;  ///< It must last until the parameter store are filled.
};

/// The weights and optimizer state that one host holds, for its replicas or its servers. They lie in memory that the
/// supervisor shares, so they outlast any worker or server. Only the supervisor calls this, while nothing trains.
class ParameterStore {
 public:
  ParameterStore(std::shared_ptr<Arena> arena, const Hosts& hosts) : arena_(std::move(arena)), hosts_(hosts) {}

  /// Unless they are spread, each host has all of them.
  void add_layers(LayersSpec spec, bool are_spread);
  /// Those weights, and then each of the optimizer's state vectors for them.
  std::span<float> hold_layers(Range range);
  /// `shard_hosts` has the host of each part, or is empty if each host has all rows, as part 0. Returns the table's
  /// number.
  std::size_t add_table(TableSpec spec, std::vector<std::size_t> shard_hosts);
  /// The rows that it evicts are added to `evictions`, unless another host does that.
  GrowingTable& hold_rows(std::size_t table, std::size_t part, std::atomic<std::uint64_t>& evictions);

  /// Whether the first host lacks some rows.
  bool has_remote_rows() const;

  /// Call this or `restore` once all is added.
  void start_anew();
  /// All hosts call it, with snapshots that differ only in the rows, and together have each once.
  void restore(const Snapshot& snapshot, ReadMode read_mode);

  /// All hosts call it, with their workers' state, and the first gets all but the others' rows. Earlier snapshots of
  /// these parameter store lose their rows at the moment at which `commit` gets the new one, and nothing can fail in
  /// between.
  void take_snapshot(std::uint64_t steps, std::vector<std::string> learners,
                     const std::function<void(Snapshot)>& commit);

 private:
  /// A snapshot keeps it alive.
  struct HeldTable {
    std::shared_ptr<Arena> arena;
    TableSpec spec;
    std::vector<std::size_t> shard_hosts;
    std::map<std::size_t, GrowingTable> parts;

    RowFormat format{spec.options.width, spec.options.policy, spec.optimizers};
    bool counts_waiting = false;  ///< Ids of the table before it.

    void put(const Page& page, std::size_t row_size);
    void read(ReadMode read_mode, const PageSink& use);
  };

  std::size_t layer_vectors() const { return 1 + layers_->optimizers.state_count(); }
  void restore_layers(const std::vector<SavedTensor>& saved);
  std::vector<SavedTensor> assemble_layers(std::span<Reader> messages) const;

  std::shared_ptr<Arena> arena_;
  const Hosts& hosts_;
  std::optional<LayersSpec> layers_;
  bool layers_are_spread_ = false;
  std::vector<std::pair<Range, std::span<float>>> slices_;
  std::vector<std::shared_ptr<HeldTable>> tables_;
};

}  // namespace shoal
