#pragma once

#include <vector>

#include "embedding/growing_table.h"

namespace shoal {

/// Carries out a table's policy: which new ids get a row, and which rows make room for them. What it decides depends
/// on the keys and their usage, and not on their order.
class AdmissionPolicy {
 public:
  /// A key that the table lacks.
  struct Candidate {
    std::uint64_t key = 0;
    std::size_t number = 0;  ///< The caller's.
    Usage usage;
  };

  /// Leaves those of `candidates` that are to be inserted, and makes room for them. The caller owns their shards.
  void select(GrowingTable& table, std::vector<Candidate>& candidates, std::uint64_t steps_taken);
  /// Stores a row that was saved, with all its values or only its weights, if the cap allows.
  void put(GrowingTable& table, std::uint64_t key, std::span<const float> values);

 private:
  /// A row or a newcomer. The least go first.
  struct Rank {
    auto operator<=>(const Rank&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0

    std::uint64_t priority;
    std::uint64_t key;
    std::size_t place;  ///< In the shard, whose rows the newcomers follow.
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
