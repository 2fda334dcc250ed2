#pragma once

#include <span>
#include <vector>

#include "comm/group.h"
#include "embedding/growing_table.h"
#include "embedding/lookup.h"

namespace shoal {

/// A table kept in step on one host. All lanes read the one copy. Each posts the gradients of the rows that its
/// batch touched, and after a barrier each updates the rows of its own shard from all posts.
class SharedTable {
 public:
  /// `options.shards` is taken from the group.
  SharedTable(const Group& group, GrowingTable::Options options, const Optimizer& optimizer);

  const GrowingTable& table() const { return table_; }
  GrowingTable& table() { return table_; }

  /// One lane's access.
  class Port {
   public:
    Port(SharedTable& shared, std::size_t lane) : shared_(shared), lane_(lane) {}

    /// Begins a step: reads the rows of `keys`, which may be none. New ids get their first weights, and join
    /// the table in `update`.
    const Lookup& pull(std::span<const std::uint64_t> keys);
    /// Where to add the gradients of the pulled rows. It starts as zeros, laid out like their weights.
    float* gradients() const { return shared_.posts_[lane_].gradients.data(); }
    /// Call it between two barriers.
    void update(std::uint64_t steps_taken);

   private:
    SharedTable& shared_;
    std::size_t lane_;
    Lookup lookup_;
    KeyIndex merged_;
    std::vector<float*> rows_;
    std::vector<float*> gradients_;
  };

 private:
  /// What a lane posts for a step. The arrays are grouped by shard.
  struct alignas(kCacheLine) Post {
    SharedBuffer<std::uint32_t> shard_starts;
    SharedBuffer<std::uint64_t> keys;
    SharedBuffer<const float*> rows;  ///< Null for a new id.
    SharedBuffer<float> gradients;
  };

  Arena& arena_;
  Optimizer optimizer_;
  GrowingTable table_;
  std::span<Post> posts_;
};

}  // namespace shoal
