#pragma once

#include <vector>

#include "embedding/growing_table.h"

namespace shoal {

/// Decides which new ids get a row in an embedding table, and which rows are evicted to make room for them, by the
/// table's `TablePolicy`. The decisions depend on the keys and their usage, and not on their order.
class AdmissionPolicy {
 public:
  /// A key that the table lacks, and that may get a row.
  struct Candidate {
    std::uint64_t key = 0;
    std::size_t number = 0;  ///< The caller knows the key by this number.
    Usage usage;
  };

  /// Keeps those of `candidates` that are to be inserted, and makes room for them. The caller owns their shards.
  void select(GrowingTable& table, std::vector<Candidate>& candidates, std::uint64_t steps_taken);
  /// Stores a row that was saved, with all its values or only its weights, if the cap allows.
  void put(GrowingTable& table, std::uint64_t key, std::span<const float> values);

 private:
  /// The priority of a row or a candidate in a full shard. The lowest are evicted or rejected first.
  struct Rank {
    auto operator<=>(const Rank&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0

    std::uint64_t priority;
    std::uint64_t key;
    std::size_t place;  ///< The candidates' places follow those of the shard's rows.
  };

  void admit(GrowingTable& pending, std::uint32_t least_count, std::vector<Candidate>& candidates,
             std::uint64_t steps_taken);
  void make_room(GrowingTable& table, std::vector<Candidate>& candidates);
  void make_room_in(GrowingTable& table, std::size_t shard, std::span<Candidate> candidates);

  std::vector<Candidate> first_seen_;
  std::vector<Rank> ranks_;
  std::vector<std::size_t> evicted_;
};

}  // namespace shoal
