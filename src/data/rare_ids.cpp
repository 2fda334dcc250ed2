#include "data/rare_ids.h"

#include <algorithm>
#include <vector>

#include "base/key_index.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

void merge_column(Rows& rows, std::size_t column, std::uint64_t unknown, std::uint32_t min_count) {
  KeyIndex index;
  std::vector<std::uint32_t> counts;
  Buffer<std::uint32_t> numbers(rows.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::uint32_t number = numbers[row] = index.insert(rows.keys[row * rows.key_width + column]);
    if (number == counts.size()) counts.push_back(0);
    counts[number] = std::min(counts[number] + 1, min_count);
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (counts[numbers[row]] < min_count) rows.keys[row * rows.key_width + column] = unknown;
  }
}

}  // namespace

void merge_rare_ids(Rows& rows, std::span<const std::uint64_t> unknown_keys, std::uint32_t min_count,
                    std::size_t threads, const Context& context) {
  if (min_count <= 1) return;
  for (std::size_t first = 0; first < rows.key_width; first += threads) {
    throw_if_cancelled(context);
    run_on_threads(std::min(threads, rows.key_width - first), [&](std::size_t thread) {
      merge_column(rows, first + thread, unknown_keys[first + thread], min_count);
    });
  }
}

}  // namespace shoal
