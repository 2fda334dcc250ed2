#include "prepare/row_sample.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/permutation.h"

namespace shoal {
namespace {

/// Returns the numbers of the rows that have these `positions` in the order of `total` rows.
std::vector<std::uint64_t> sampled_rows(std::uint64_t total, Range positions) {
  std::vector<std::uint64_t> rows(std::min<std::uint64_t>(positions.end, total) -
                                  std::min<std::uint64_t>(positions.begin, total));
  std::iota(rows.begin(), rows.end(), positions.begin);
  if (rows.size() < total) Permutation(total, Random(0, Stream::kSample)).apply(rows);
  return rows;
}

void visit_places(const RowStore& rows, std::vector<std::uint64_t> places, const Context& context,
                  const RowTransform& visit) {
  if (rows.is_on_disk()) std::ranges::sort(places);
  Rows piece;
  for (std::size_t at = 0; at < places.size(); at += piece.size()) {
    throw_if_cancelled(context);
    rows.gather(std::span(places).subspan(at, std::min(rows.piece_rows(), places.size() - at)), piece);
    visit(piece);
  }
}

}  // namespace

void visit_sample(const HostRows& rows, Range positions, const PassContext& passes, const RowTransform& visit) {
  std::vector<std::uint64_t> places = sampled_rows(rows.total, positions);
  std::erase_if(places, [&](std::uint64_t row) { return row < rows.first || row >= rows.first + rows.rows.size(); });
  for (std::uint64_t& place : places) place -= rows.first;
  visit_places(rows.rows, std::move(places), passes.context, visit);
}

void visit_sample(const FitData& fitting, const RowTransform& visit) {
  std::vector<std::uint64_t> places = sampled_rows(fitting.total, kFixedSample);
  std::erase_if(places, [&](std::uint64_t row) { return !fitting.share.holds(row); });
  for (std::uint64_t& place : places) place = fitting.share.count_before(place);
  visit_places(fitting.rows, std::move(places), fitting.passes.context, visit);
}

}  // namespace shoal
