#pragma once

#include <memory>
#include <span>

#include "comm/group.h"
#include "embedding/growing_table.h"
#include "strategy/ports.h"

namespace shoal {

/// A table of which each host has one copy, that all its lanes read. Each posts the gradients of the rows that its
/// batch touched, and after a barrier each updates the rows of its own shard from all posts, on all hosts.
class SharedTable final : public LiveTable {
 public:
  /// `table` has a shard for each lane, unless it has cells.
  SharedTable(const Group& group, GrowingTable& table);

  std::unique_ptr<TablePort> make_port(std::size_t lane);

  TableShape shape() const override { return table_.shape(); }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override { table_.find(keys, rows); }
  std::uint64_t rows() const override;
  FrozenTable snapshot() const override;
  FrozenTable spool(const fs::path& folder) const override;
  /// Throws `DivergedError` if a weight is not finite.
  void check_finite() const;

 private:
  class LanePort;

  /// What a lane posts for a step. The arrays are grouped by shard.
  struct alignas(kCacheLine) Post {
    SharedBuffer<std::uint32_t> shard_starts;
    SharedBuffer<std::uint64_t> keys;
    SharedBuffer<const void*> rows;  ///< Null where the lane did not find one.
    SharedBuffer<float> gradients;
  };

  /// `make(part, rows, next page)` makes each part.
  template <typename Make>
  FrozenTable freeze(const Make& make) const;

  const Group& group_;
  GrowingTable& table_;
  std::span<Post> posts_;
};

}  // namespace shoal
