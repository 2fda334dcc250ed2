#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/buffer.h"

namespace shoal {

/// Some rows of a table. Tables are copied page by page, so that they are never in memory twice.
struct Page {
  std::span<const std::uint64_t> keys;
  std::span<const float> weights;  ///< With each row's other values after its own, where that is asked for.
};

/// The memory of a page.
struct PageBuffer {
  Page view() const { return {keys, weights}; }
  void resize(std::size_t rows, std::size_t row_size) {
    keys.resize(rows);
    weights.resize(rows * row_size);
  }
  /// Returns where the row's values go.
  float* append(std::uint64_t key, std::size_t row_size) {
    resize(keys.size() + 1, row_size);
    keys[keys.size() - 1] = key;
    return weights.end() - row_size;
  }

  Buffer<std::uint64_t> keys;
  Buffer<float> weights;
};

/// About the most numbers in a page.
constexpr std::size_t kPageValues = std::size_t{1} << 22U;

using PageSink = std::function<void(const Page&)>;

/// Which rows are read.
enum class ReadMode : std::uint8_t {
  kAll,
  kChanges,  ///< Those that differ from what was read the last time.
  kLast,     ///< All, and their memory is given back on the way. Nothing can be read afterwards.
};

}  // namespace shoal
