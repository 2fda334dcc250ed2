#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace shoal {

/// Some rows of a table. Tables are copied page by page, so that they are never in memory twice.
struct Page {
  std::span<const std::uint64_t> keys;
  std::span<const float> weights;  ///< With the optimizer's state after those of each row, where that is asked for.
};

/// About the most numbers in a page.
constexpr std::size_t kPageValues = std::size_t{1} << 22U;

using PageSink = std::function<void(const Page&)>;

/// Which rows are read.
enum class Reading : std::uint8_t {
  kAll,
  kChanges,  ///< Those that differ from what was read the last time.
  kLast,     ///< All, and their memory is given back on the way. Nothing can be read afterwards.
};

}  // namespace shoal
