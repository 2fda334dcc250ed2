#include "prepare/split.h"

#include <bit>
#include <cmath>
#include <set>

#include "base/checks.h"
#include "base/messages.h"
#include "data/names.h"

namespace shoal {
namespace {

constexpr std::size_t kMostStrata = 1000;
constexpr unsigned kDigitBits = 8;
constexpr std::size_t kDigits = 1U << kDigitBits;

}  // namespace

std::size_t fraction_of(std::size_t rows, double fraction) {
  // The nudge keeps 0.29 of 100 rows from being 28.
  return static_cast<std::size_t>(fraction * static_cast<double>(rows) + 1e-6);
}

SplitRule::SplitRule(const std::string& text) {
  const std::size_t colon = text.find(':');
  kind = static_cast<Kind>(require_choice("--split", text.substr(0, colon), {"random", "stratified", "group", "time"}));
  if (colon != std::string::npos) column = text.substr(colon + 1);
  require(kind == Kind::kTime || column.empty() == (kind != Kind::kGroup), "--split",
          "random, stratified, group:COLUMN, time or time:COLUMN", in_quotes(text));
}

std::optional<SplitColumn> SplitRule::tag(const Schema& schema) const {
  if (column.empty()) return std::nullopt;
  const std::vector<std::string> names = schema.names();
  const std::optional<std::size_t> found = NameIndex(names).find(column);
  if (found && schema.columns[*found].origin != Column::Origin::kStep)
    return SplitColumn{names[*found], kind == Kind::kTime, schema.columns[*found].time_format};
  if (found)
    throw InputError(format_message("{--split}: column {} is made by a step, after the split.", in_quotes(column)));
  throw InputError(format_message("{--split}: there is no column {}.{} The columns are {}.", in_quotes(column),
                                  suggestion(column, names), listed(names)));
}

Split::Split(const SplitRule& rule, double fraction, std::uint64_t seed, const ReadResult& rows,
             const PassContext& passes)
    : kind_(rule.kind),
      tags_(rows.tags),
      first_(rows.host_rows.first),
      total_(rows.host_rows.total),
      held_(std::min<std::uint64_t>(fraction_of(total_, fraction), total_ - 1)),
      random_(seed, Stream::kSplit),
      at_random_(total_, held_, seed) {
  if (held_ == 0 || (kind_ != SplitRule::Kind::kStratified && rule.column.empty())) return;
  find_thresholds(fraction, passes);
  if (held_ == 0 && !rule.column.empty())
    throw InputError(format_message("{--split}: column {} has one value in all rows, so it cannot divide them.",
                                    in_quotes(rule.column)));
}

std::uint64_t Split::rank(const Rows& tags, std::size_t row, std::uint64_t first) const {
  if (kind_ == SplitRule::Kind::kTime) return tags.tags[row];
  return random_.bits(kind_ == SplitRule::Kind::kGroup ? tags.tags[row] : first_ + first + row);
}

float Split::stratum(const Rows& tags, std::size_t row) const {
  if (kind_ != SplitRule::Kind::kStratified) return 0;
  if (tags.label_width == 1) return tags.labels[row];
  constexpr unsigned kBitsOfFloat = 24;
  std::uint64_t hash = 0;
  for (const float label : tags.labels_of(row)) hash = mix(hash + 1 + std::bit_cast<std::uint32_t>(label));
  return static_cast<float>(hash >> (64 - kBitsOfFloat));
}

std::map<float, std::uint64_t> Split::count_strata(const PassContext& passes) const {
  /// The number of rows that one host has in one stratum.
  struct Count {
    float stratum;
    std::uint64_t rows;
  };
  std::map<float, std::uint64_t> counts;
  scan(tags_, passes, [&](const Rows& piece, std::size_t /*first*/) {
    return [&] {
      for (std::size_t row = 0; row < piece.size() && counts.size() <= kMostStrata; ++row)
        ++counts[stratum(piece, row)];
    };
  });
  std::vector<Count> own;
  for (const auto& [value, rows] : std::exchange(counts, {})) own.push_back({value, rows});
  for (const auto& [value, rows] : passes.hosts.join(own)) counts[value] += rows;
  if (counts.size() > kMostStrata)
    throw InputError(
        format_message("{--split}: the labels have over {} values, which is too many for a stratified split.",
                       with_commas(kMostStrata)));
  return counts;
}

void Split::find_thresholds(double fraction, const PassContext& passes) {
  /// The state of one stratum's radix search for the rank of the last row to hold out. Each pass finds one digit.
  struct Search {
    std::uint64_t rows;
    std::uint64_t wanted;
    std::uint64_t rank = 0;
    std::uint64_t above = 0;
    std::uint64_t ties = 0;
  };
  std::vector<float> strata;
  std::vector<Search> searches;
  for (const auto& [value, rows] : count_strata(passes)) {
    const std::uint64_t wanted = std::min<std::uint64_t>(std::llround(fraction * static_cast<double>(rows)), rows - 1);
    if (wanted == 0) continue;
    strata.push_back(value);
    searches.push_back({rows, wanted});
  }
  for (unsigned shift = 64 - kDigitBits; shift < 64; shift -= kDigitBits) {
    std::vector<std::uint64_t> totals(searches.size() * kDigits);
    scan(tags_, passes, [&](const Rows& piece, std::size_t first) {
      std::vector<std::uint32_t> counts(totals.size());
      for (std::size_t row = 0; row < piece.size(); ++row) {
        const auto i = static_cast<std::size_t>(std::lower_bound(strata.begin(), strata.end(), stratum(piece, row)) -
                                                strata.begin());
        if (i == strata.size() || strata[i] != stratum(piece, row)) continue;
        if (const std::uint64_t digit = (rank(piece, row, first) ^ searches[i].rank) >> shift; digit < kDigits)
          ++counts[i * kDigits + digit];
      }
      return [&totals, counts = std::move(counts)] {
        std::transform(totals.begin(), totals.end(), counts.begin(), totals.begin(), std::plus());
      };
    });
    totals = passes.hosts.sum(totals);
    for (std::size_t i = 0; i < searches.size(); ++i) {
      Search& search = searches[i];
      std::uint64_t digit = kDigits - 1;
      for (; search.above + totals[i * kDigits + digit] < search.wanted; --digit)
        search.above += totals[i * kDigits + digit];
      search.rank |= digit << shift;
      search.ties = totals[i * kDigits + digit];
    }
  }
  held_ = 0;
  for (std::size_t i = 0; i < searches.size(); ++i) {
    // Rows of one rank stay together, on the side that comes nearer to what is wanted and leaves neither empty.
    const auto& [rows, wanted, rank, above, ties] = searches[i];
    const bool holds_ties = above + ties < rows && (above == 0 || above + ties - wanted <= wanted - above);
    held_ += above + (holds_ties ? ties : 0);
    if (holds_ties || above > 0) thresholds_[strata[i]] = holds_ties ? rank : rank + 1;
  }
}

std::vector<bool> Split::are_held(Range range) const {
  std::vector<bool> held(range.size());
  Rows tags;
  if (!thresholds_.empty()) tags_.read(range, tags);
  for (std::size_t row = 0; held_ > 0 && row < range.size(); ++row) {
    const std::uint64_t number = first_ + range.begin + row;
    if (thresholds_.empty()) {
      held[row] = kind_ == SplitRule::Kind::kTime ? number >= total_ - held_ : at_random_.is_held(number);
    } else {
      const auto threshold = thresholds_.find(stratum(tags, row));
      held[row] = threshold != thresholds_.end() && rank(tags, row, range.begin) >= threshold->second;
    }
  }
  return held;
}

}  // namespace shoal
