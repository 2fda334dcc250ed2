#include "prepare/sorted_sample.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/sorter.h"
#include "prepare/row_sample.h"

namespace shoal {
namespace {

/// Returns the places of this host's rows in the sample, which is all rows, or a random part of many.
std::vector<std::uint64_t> sample_places(const FitData& fitting) {
  constexpr std::uint64_t kMostRows = 1U << 16U;
  std::vector<std::uint64_t> places = sampled_rows(fitting.total, {0, kMostRows});
  std::erase_if(places, [&](std::uint64_t row) { return !fitting.share.holds(row); });
  for (std::uint64_t& place : places) place = fitting.share.count_before(place);
  if (fitting.rows.is_on_disk()) std::ranges::sort(places);
  return places;
}

/// Sorts the values that are not missing. They go through integers of the same order, which take a radix sort.
void sort_present(std::vector<float>& values) {
  constexpr std::uint32_t kSign = 1U << 31U;
  Sorter<std::uint32_t> sorter(std::make_shared<SortBudget>(SIZE_MAX));
  for (const float value : values) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if (!std::isnan(value)) sorter.add(bits < kSign ? bits | kSign : ~bits);
  }
  values.clear();
  sorter.drain([&](std::uint32_t key) { values.push_back(std::bit_cast<float>(key < kSign ? ~key : key ^ kSign)); });
}

}  // namespace

void for_each_sorted_sample(const FitData& fitting, const RowTransform& before, std::span<const std::size_t> columns,
                            const std::function<void(std::size_t, const std::vector<float>& sorted)>& use) {
  constexpr std::size_t kColumnsAtOnce = 32;
  if (columns.empty()) return;
  const std::vector<std::uint64_t> places = sample_places(fitting);
  Rows piece;
  for (std::size_t first = 0; first < columns.size(); first += kColumnsAtOnce) {
    std::vector values(std::min(kColumnsAtOnce, columns.size() - first), std::vector<float>(places.size()));
    for (std::size_t at = 0; at < places.size(); at += piece.size()) {
      throw_if_cancelled(fitting.passes.context);
      fitting.rows.gather(std::span(places).subspan(at, std::min(fitting.rows.piece_rows(), places.size() - at)),
                          piece);
      before(piece);
      for (std::size_t i = 0; i < values.size(); ++i) {
        for (std::size_t row = 0, rows = piece.size(); row < rows; ++row)
          values[i][at + row] = piece.dense[row * piece.dense_width + columns[first + i]];
      }
    }
    for (std::vector<float>& column : values) column = fitting.passes.hosts.join(column);
    parallel_for(values.size(), fitting.passes.threads, [&](std::size_t i) {
      sort_present(values[i]);
      use(first + i, values[i]);
    });
  }
}

std::vector<std::uint64_t> sorted_sample_of_tags(const FitData& fitting) {
  const std::vector<std::uint64_t> places = sample_places(fitting);
  std::vector<std::uint64_t> tags;
  for (Rows piece; tags.size() < places.size(); tags.insert(tags.end(), piece.tags.begin(), piece.tags.end())) {
    const std::size_t count = std::min(fitting.rows.piece_rows(), places.size() - tags.size());
    fitting.rows.gather(std::span(places).subspan(tags.size(), count), piece);
  }
  tags = fitting.passes.hosts.join(tags);
  std::ranges::sort(tags);
  return tags;
}

}  // namespace shoal
