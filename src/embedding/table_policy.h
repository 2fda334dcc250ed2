#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shoal/options.h"

namespace shoal {

/// The settings that say which ids an embedding table admits, how many rows it may hold, which it evicts, and how it
/// stores them.
struct TablePolicy {
  TablePolicy() = default;
  /// Makes the policy of one of so many `tables`, which share the cap equally. Throws if an option is wrong.
  explicit TablePolicy(const TableOptions& options, std::size_t tables = 1);
  /// Returns the policy of the table that counts the ids which are not yet admitted.
  TablePolicy for_pending() const;

  bool is_selective() const { return admit_after > 1 || most_rows > 0; }

  std::uint32_t admit_after = 1;
  std::size_t most_rows = 0;  ///< 0 means that there is no cap.
  /// A table with a cap has so many shards, a power of two, whoever owns them. Each has its part of the cap and evicts
  /// on its own, so the owners need not agree, and their number changes nothing.
  std::size_t fixed_shards = 0;
  bool evicts_by_frequency = false;
  bool is_fp16 = false;
  bool keeps_usage = false;  ///< If this is set, each row stores its `Usage`.
  bool has_frozen_rows = false;
};

/// Throws unless the table has a cap. Call it if a rule of eviction was chosen.
void require_cap_to_evict(const TableOptions& options);

/// Records how often and how recently a table row was used, for admission, eviction, averaging and decay.
/// Checkpoints store both words as floats, and as such they are finite.
struct Usage {
  static constexpr std::uint32_t kMost = 0x7F000000;
  /// This count marks a row whose first part does not learn, and that is never evicted.
  static constexpr std::uint32_t kFrozen = 0x80000000;

  static Usage first(std::uint64_t steps_taken) {
    return {1, static_cast<std::uint32_t>(std::min<std::uint64_t>(steps_taken + 1, kMost))};
  }
  /// Counts a use. A step counts once, in however many updates it comes.
  void touch(std::uint64_t steps_taken) {
    const std::uint32_t step = first(steps_taken).last;
    if (step != last && count < kMost) ++count;
    last = std::max(last, step);
  }

  std::uint32_t count = 0;  ///< This many batches had the row.
  std::uint32_t last = 0;   ///< This is the latest of those steps, counted from 1.
};

}  // namespace shoal
