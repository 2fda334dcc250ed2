#pragma once

#include <memory>
#include <span>

#include "comm/replica_group.h"
#include "embedding/growing_table.h"
#include "strategy/accessors.h"

namespace shoal {

/// An embedding table of which each host has one copy in shared memory, that all its replicas read. Each replica posts
/// the gradients of the rows that its batch touched. After a barrier, each updates the rows of its own shard from the
/// posts of all replicas on all hosts.
class SharedTable final : public LiveTable {
 public:
  /// `table` has a shard for each replica, unless its policy fixes the number of shards.
  SharedTable(const ReplicaGroup& group, GrowingTable& table);

  void start_at(std::uint64_t steps_taken) { steps_taken_ = steps_taken; }
  std::unique_ptr<TableAccessor> make_accessor(std::size_t replica);

  TableShape shape() const override { return table_.shape(); }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override { table_.find(keys, rows); }
  std::uint64_t rows() const override;
  FrozenTable snapshot() const override;
  FrozenTable spool(const fs::path& folder) const override;
  /// Throws `DivergedError` if a weight is not finite.
  void check_finite() const;

 private:
  class ReplicaAccessor;

  /// The keys and gradients that one replica publishes in shared memory for a step, grouped by shard.
  struct alignas(kCacheLine) PostedGradients {
    SharedBuffer<std::uint32_t> shard_starts;
    SharedBuffer<std::uint64_t> keys;
    SharedBuffer<const void*> rows;  ///< Each key's row, or null where the replica found none.
    SharedBuffer<float> gradients;
  };

  /// Copies the table, and calls `make(part, rows, next_page)` for each part of the copy.
  template <typename Make>
  FrozenTable freeze(const Make& make) const;

  const ReplicaGroup& group_;
  GrowingTable& table_;
  std::span<PostedGradients> posts_;
  std::uint64_t& steps_taken_;  ///< The count lies in shared memory, and the first replica advances it.
};

}  // namespace shoal
