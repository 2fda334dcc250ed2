#pragma once

#include <memory>
#include <span>

#include "comm/replica_group.h"
#include "embedding/growing_table.h"
#include "strategy/accessors.h"

namespace shoal {

/// A table of which each host has one copy, that all its replicas read. Each posts the gradients of the rows that its
/// batch touched, and after a barrier each updates the rows of its own shard from all posts, on all hosts.
class SharedTable final : public LiveTable {
 public:
  /// `table` has a shard for each replica, unless it has cells.
  SharedTable(const ReplicaGroup& group, GrowingTable& table);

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

  /// What a replica posts for a step. The arrays are grouped by shard.
  struct alignas(kCacheLine) Post {
    SharedBuffer<std::uint32_t> shard_starts;
    SharedBuffer<std::uint64_t> keys;
    SharedBuffer<const void*> rows;  ///< Null where the replica did not find one.
    SharedBuffer<float> gradients;
  };

  /// `make(part, rows, next page)` makes each part.
  template <typename Make>
  FrozenTable freeze(const Make& make) const;

  const ReplicaGroup& group_;
  GrowingTable& table_;
  std::span<Post> posts_;
};

}  // namespace shoal
