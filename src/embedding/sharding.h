#pragma once

#include <cstddef>
#include <cstdint>

namespace shoal {

/// Picks a key's shard of an embedding table from the key's low 32 bits, and leaves the high 32 to the hash table
/// within the shard. Saved models depend on this mapping.
struct Sharding {
  static constexpr std::uint32_t kAllBits = UINT32_MAX;

  constexpr std::size_t of(std::uint64_t key) const { return (key & mask) * count >> 32U; }

  std::size_t count = 1;
  std::uint32_t mask = kAllBits;  ///< Only these bits count. Keys that agree in them are always in one shard.
};

}  // namespace shoal
