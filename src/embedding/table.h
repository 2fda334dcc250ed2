#pragma once

#include <cstdint>
#include <span>

namespace shoal {

/// Which of `shards` holds `key`. It uses the key's low half, and leaves the high half to the shard's index.
/// Saved models depend on it.
constexpr std::size_t shard_of(std::uint64_t key, std::size_t shards) { return (key & 0xFFFFFFFFU) * shards >> 32U; }

/// Rows of weights by 64-bit key.
class Table {
 public:
  virtual ~Table() = default;

  /// Weights in a row.
  virtual std::size_t width() const = 0;
  /// Sets `rows[i]` to the weights of `keys[i]`, or to null. It overlaps the cache misses of all keys, so pass
  /// up to `group` of them, and use the rows before the next call.
  virtual void find(std::span<const std::uint64_t> keys, const float** rows) const = 0;
  virtual std::size_t group() const { return kGroup; }

  static constexpr std::size_t kGroup = 128;
};

}  // namespace shoal
