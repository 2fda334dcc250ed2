#include "prepare/sorted_sample.h"

#include <algorithm>
#include <cmath>

#include "base/float_bits.h"
#include "base/sorter.h"
#include "prepare/row_sample.h"

namespace shoal {
namespace {

/// Sorts the values that are not missing. They go through integers of the same order, which take a radix sort.
void sort_present(std::vector<float>& values) {
  Sorter<std::uint32_t> sorter(std::make_shared<SortBudget>(SIZE_MAX));
  for (const float value : values) {
    if (!std::isnan(value)) sorter.add(ordered_bits(value));
  }
  values.clear();
  sorter.drain([&](std::uint32_t bits) { values.push_back(from_ordered_bits(bits)); });
}

}  // namespace

void for_each_sorted_sample(const FitData& fitting, const RowTransform& before, std::span<const std::size_t> columns,
                            const std::function<void(std::size_t, const std::vector<float>& sorted)>& use) {
  constexpr std::size_t kColumnsAtOnce = 32;
  for (std::size_t first = 0; first < columns.size(); first += kColumnsAtOnce) {
    std::vector<std::vector<float>> values(std::min(kColumnsAtOnce, columns.size() - first));
    for (std::vector<float>& column : values) column.reserve(std::min(fitting.rows.size(), kFixedSample.size()));
    visit_sample(fitting, [&](Rows& piece) {
      before(piece);
      for (std::size_t i = 0; i < values.size(); ++i) {
        for (std::size_t row = 0, rows = piece.size(); row < rows; ++row)
          values[i].push_back(piece.dense[row * piece.dense_width + columns[first + i]]);
      }
    });
    for (std::vector<float>& column : values) column = fitting.passes.hosts.join(column);
    parallel_for(values.size(), fitting.passes.threads, [&](std::size_t i) {
      sort_present(values[i]);
      use(first + i, values[i]);
    });
  }
}

std::vector<std::uint64_t> sorted_sample_of_tags(const FitData& fitting) {
  std::vector<std::uint64_t> tags;
  visit_sample(fitting, [&](const Rows& piece) { tags.insert(tags.end(), piece.tags.begin(), piece.tags.end()); });
  tags = fitting.passes.hosts.join(tags);
  std::ranges::sort(tags);
  return tags;
}

}  // namespace shoal
