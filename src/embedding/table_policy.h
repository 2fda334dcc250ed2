#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embedding/usage.h"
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

}  // namespace shoal
