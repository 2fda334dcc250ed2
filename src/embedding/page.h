#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/buffer.h"

namespace shoal {

/// A view of the keys and values of some rows of an embedding table. Tables are copied page by page, so that they are
/// never in memory twice.
struct Page {
  std::span<const std::uint64_t> keys;
  std::span<const float> weights;  ///< Where that is asked for, each row's other values follow its weights.
};

/// Owns the memory of a `Page` of table rows.
struct PageBuffer {
  Page view() const { return {keys, weights}; }
  void resize(std::size_t rows, std::size_t row_size) {
    keys.resize(rows);
    weights.resize(rows * row_size);
  }
  /// Adds a row, and returns where its values go.
  float* append(std::uint64_t key, std::size_t row_size) {
    resize(keys.size() + 1, row_size);
    keys[keys.size() - 1] = key;
    return weights.end() - row_size;
  }

  Buffer<std::uint64_t> keys;
  Buffer<float> weights;
};

/// A page has about this many numbers at most.
constexpr std::size_t kPageValues = std::size_t{1} << 22U;

using PageSink = std::function<void(const Page&)>;

/// Says which rows of a table's snapshot are read.
enum class ReadMode : std::uint8_t {
  kAll,
  kChanges,  ///< Only the rows that changed since the last read are read.
  kLast,     ///< All rows are read, and their memory is freed on the way. Nothing can be read afterwards.
};

}  // namespace shoal
