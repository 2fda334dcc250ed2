#include "embedding/table_policy.h"

#include <bit>

#include "base/checks.h"
#include "base/messages.h"

namespace shoal {

void require_cap_to_evict(const TableOptions& options) {
  if (!options.cap)
    throw InputError(format_message("{--evict} needs {--table-cap}: without a cap, no row is evicted."));
}

TablePolicy::TablePolicy(const TableOptions& options)
    : admit_after(static_cast<std::uint32_t>(options.admit_after)),
      evicts_by_frequency(require_choice("--evict", options.evict, {"age", "frequency"}) == 1),
      is_fp16(options.fp16),
      keeps_usage(options.cap.has_value()) {
  require_between("--admit-after", options.admit_after, 1, 1'000'000);
  if (evicts_by_frequency) require_cap_to_evict(options);
  if (!options.cap) return;
  require_between("--table-cap", *options.cap, 1, std::int64_t{1} << 40);
  most_rows = static_cast<std::size_t>(*options.cap);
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
