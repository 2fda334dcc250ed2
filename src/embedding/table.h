#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "embedding/int8_rows.h"
#include "embedding/sharding.h"
#include "kernels/elementwise.h"

namespace shoal {

/// The width, precision and sharding mask of an embedding table, which are what it takes to read its stored rows.
struct TableShape {
  std::size_t row_bytes() const { return is_int8 ? kInt8UnitBytes + width : width * (is_fp16 ? 2 : 4); }
  /// Copies `count` stored weights, which are whole rows.
  void read(const void* stored, std::size_t count, float* out) const {
    if (is_int8) return from_int8_rows(stored, width, {out, count});
    if (is_fp16) return kernels::from_fp16(static_cast<const std::uint16_t*>(stored), {out, count});
    copy_short(static_cast<const float*>(stored), count, out);
  }
  void write(std::span<const float> weights, void* stored) const {
    if (is_int8) return to_int8_rows(weights, width, stored);
    if (is_fp16) return kernels::to_fp16(weights, static_cast<std::uint16_t*>(stored));
    std::copy(weights.begin(), weights.end(), static_cast<float*>(stored));
  }

  std::size_t width = 0;  ///< A row has this many weights.
  bool is_fp16 = false;
  std::uint32_t mask = Sharding::kAllBits;
  bool is_int8 = false;  ///< Only a frozen table can be.
};

/// The interface for finding rows of weights by 64-bit key, in a table in training or in a trained one.
class EmbeddingTable {
 public:
  virtual ~EmbeddingTable() = default;

  /// Returns the shape of the rows that `find` gives.
  virtual TableShape shape() const = 0;
  std::size_t width() const { return shape().width; }
  /// Sets `rows[i]` to the stored weights of `keys[i]`, or to null. It overlaps the cache misses of all keys, so pass
  /// up to `group` of them, and use the rows before the next call.
  virtual void find(std::span<const std::uint64_t> keys, const void** rows) const = 0;
  virtual std::size_t group() const { return kGroup; }

  const void* find_one(std::uint64_t key) const {
    const void* row = nullptr;
    find({&key, 1}, &row);
    return row;
  }

  static constexpr std::size_t kGroup = 128;
};

}  // namespace shoal
