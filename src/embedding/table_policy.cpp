#include "embedding/table_policy.h"

#include <algorithm>
#include <bit>

#include "base/messages.h"
#include "shoal/error.h"

namespace shoal {

void require_cap_to_evict(const TableOptions& options) {
  if (!options.cap)
    throw InputError(format_message("{--evict} needs {--table-cap}: without a cap, no row is evicted."));
}

TablePolicy::TablePolicy(const TableOptions& options, std::size_t tables)
    : admit_after(static_cast<std::uint32_t>(options.admit_after)),
      evicts_by_frequency(options.evict == "frequency"),
      is_fp16(options.fp16),
      keeps_usage(options.cap.has_value()) {
  if (evicts_by_frequency) require_cap_to_evict(options);
  if (!options.cap) return;
  most_rows = static_cast<std::size_t>(*options.cap) / tables;
  if (most_rows == 0) {
    throw InputError(format_message(
        "{--table-cap} must be at least {}, one row for each width of embeddings, but is {}.", tables, *options.cap));
  }
  // With so many rows, a shard evicts nearly the same ones as the whole table would.
  constexpr std::size_t kLeastShardRows = 512;
  constexpr std::size_t kMostShards = 1024;
  fixed_shards = std::bit_floor(std::clamp<std::size_t>(most_rows / kLeastShardRows, 1, kMostShards));
}

TablePolicy TablePolicy::for_pending() const {
  constexpr std::size_t kPendingForEachRow = 4;
  TablePolicy pending;
  pending.most_rows = most_rows * kPendingForEachRow;
  pending.fixed_shards = fixed_shards;
  pending.keeps_usage = true;
  return pending;
}

}  // namespace shoal
