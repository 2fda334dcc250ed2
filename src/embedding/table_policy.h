#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shoal/options.h"

namespace shoal {

/// Which ids a table holds, and how.
struct TablePolicy {
  TablePolicy() = default;
  /// Throws if an option is wrong.
  explicit TablePolicy(const TableOptions& options);
  /// That of the table which counts the ids that wait to be admitted.
  TablePolicy for_pending() const;

  bool is_selective() const { return admit_after > 1 || most_rows > 0; }

  std::uint32_t admit_after = 1;
  std::size_t most_rows = 0;  ///< 0 is no cap.
  /// A table with a cap has so many shards, a power of two, whoever owns them. Each has its part of the cap and evicts
  /// on its own, so the owners need not agree, and their number changes nothing.
  std::size_t fixed_shards = 0;
  bool evicts_by_frequency = false;
  bool is_fp16 = false;
  bool keeps_usage = false;  ///< Of each row.
  bool has_frozen_rows = false;
};

/// Throws unless the table has a cap. Call it if a rule of eviction was chosen.
void require_cap_to_evict(const TableOptions& options);

/// How a row has been used. Taken as floats, which checkpoints do, both words are finite.
struct Usage {
  static constexpr std::uint32_t kMost = 0x7F000000;
  /// As a count: the first part of the row does not learn, and the row is never evicted.
  static constexpr std::uint32_t kFrozen = 0x80000000;

  static Usage first(std::uint64_t steps_taken) {
    return {1, static_cast<std::uint32_t>(std::min<std::uint64_t>(steps_taken + 1, kMost))};
  }
  /// A step counts once, in however many updates it comes.
  void touch(std::uint64_t steps_taken) {
    const std::uint32_t step = first(steps_taken).last;
    if (step != last && count < kMost) ++count;
    last = std::max(last, step);
  }

  std::uint32_t count = 0;  ///< Of the batches that had it.
  std::uint32_t last = 0;   ///< The latest of those steps, from 1.
};

}  // namespace shoal
