#include "data/arrow_pieces.h"

#include <fmt/format.h>

namespace shoal {
namespace {

Sample sample_of(const Source& whole, int revision, const ArrowSeries::Next& next) {
  std::optional<Sample> sample;
  for (std::size_t rows = 0; rows < Sample::kMostRows;) {
    const std::optional<ArrowSource> piece = next(rows);
    if (!piece) break;
    if (piece->extent() == 0) continue;
    rows += piece->extent();
    if (sample) {
      sample->extend(piece->sample(revision, {}), Sample::kMostRows);
    } else {
      sample = piece->sample(revision, {});
    }
    if (sample->is_large()) break;
  }
  if (!sample) throw_empty(whole);
  return std::move(*sample);
}

}  // namespace

ArrowPieces::ArrowPieces(std::string name, const std::vector<std::size_t>& sizes, Fetch fetch)
    : name_(std::move(name)), fetch_(std::move(fetch)) {
  for (const std::size_t size : sizes) starts_.push_back(starts_.back() + size);
}

ArrowSource ArrowPieces::fetch(std::size_t piece) const {
  ArrowSource source = fetch_(piece, starts_[piece]);
  const std::size_t expected = starts_[piece + 1] - starts_[piece];
  if (source.extent() == expected) return source;
  throw InputError(fmt::format("{}: had {} here, and now has {}. Make it give the same rows each time.",
                               row_place(name_, starts_[piece]), counted(expected, "row"), source.extent()));
}

Sample ArrowPieces::sample(int revision, const std::vector<std::string>& /*expected_names*/) const {
  return sample_of(*this, revision, [&](std::size_t first_row) {
    const auto next = std::upper_bound(starts_.begin(), starts_.end(), first_row);
    return next == starts_.end() ? std::nullopt
                                 : std::optional(fetch(static_cast<std::size_t>(next - starts_.begin()) - 1));
  });
}

std::uint64_t ArrowPieces::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  return read_parts(
      *this, starts_, [&](std::size_t piece) { return fetch(piece).encodable(plan); }, plan, consumers, context);
}

Sample ArrowSeries::sample(int revision, const std::vector<std::string>& /*expected_names*/) const {
  return sample_of(*this, revision, open_());
}

std::uint64_t ArrowSeries::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  if (plan.part > 0) return 0;
  std::size_t rows = 0;
  RangeFeed feed(plan, [&, next = open_()]() -> std::optional<EncodableRows> {
    const std::optional<ArrowSource> piece = next(rows);
    if (!piece) return std::nullopt;
    rows += piece->extent();
    return piece->extent() == 0 ? EncodableRows() : piece->encodable(plan);
  });
  return read_feed(*this, feed, plan, consumers, context);
}

}  // namespace shoal
