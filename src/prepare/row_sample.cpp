#include "prepare/row_sample.h"

#include <algorithm>
#include <numeric>

#include "base/permutation.h"

namespace shoal {

std::vector<std::uint64_t> sampled_rows(std::uint64_t total, Range positions) {
  std::vector<std::uint64_t> rows(std::min(positions.end, total) - std::min(positions.begin, total));
  std::iota(rows.begin(), rows.end(), positions.begin);
  if (rows.size() < total) Permutation(total, Random(0, Stream::kSample)).apply(rows);
  return rows;
}

void visit_sample(const HostRows& rows, Range positions, const PassContext& passes,
                  const std::function<void(const Rows&)>& visit) {
  std::vector<std::uint64_t> places = sampled_rows(rows.total, positions);
  std::erase_if(places, [&](std::uint64_t row) { return row < rows.first || row >= rows.first + rows.rows.size(); });
  for (std::uint64_t& place : places) place -= rows.first;
  if (rows.rows.is_on_disk()) std::ranges::sort(places);
  Rows piece;
  for (std::size_t at = 0; at < places.size(); at += piece.size()) {
    throw_if_cancelled(passes.context);
    rows.rows.gather(std::span(places).subspan(at, std::min(rows.rows.piece_rows(), places.size() - at)), piece);
    visit(piece);
  }
}

}  // namespace shoal
