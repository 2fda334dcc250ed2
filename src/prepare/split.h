#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/permutation.h"
#include "prepare/host_rows.h"

// These classes choose the rows that are held out for validation. The choice does not depend on how the rows are
// divided among hosts.

namespace shoal {

/// Returns a `fraction` of `rows`, rounded down.
std::size_t fraction_of(std::size_t rows, double fraction);

/// Chooses exactly `held` of `rows` rows at random to hold out, without storing the choice.
class RandomSplit {
 public:
  RandomSplit(std::uint64_t rows, std::uint64_t held, std::uint64_t seed)
      : order_(rows, Random(seed, Stream::kSplit)), held_(held) {}
  bool is_held(std::uint64_t row) const { return held_ > 0 && order_.inverse(row) < held_; }

 private:
  Permutation order_;
  std::uint64_t held_;
};

/// The parsed option that says how validation rows are chosen: at random, stratified by label, by group or by time.
struct SplitRule {
  enum class Kind : std::uint8_t { kRandom, kStratified, kGroup, kTime };

  explicit SplitRule(const std::string& text);
  /// Returns the column that must be read with each row, if any. Throws if the schema has no such column.
  std::optional<SplitColumn> tag(const Schema& schema) const;

  Kind kind;
  std::string column;
};

/// Decides for each row whether it is held out for validation, by a `SplitRule` over the rows of all hosts.
class Split {
 public:
  /// The split borrows `rows.tags`, which must be there for a stratified split too.
  Split(const SplitRule& rule, double fraction, std::uint64_t seed, const ReadResult& rows, const PassContext& passes);

  bool holds_any() const { return held_ > 0; }
  /// Returns whether each of this host's rows in `range` is held out.
  std::vector<bool> are_held(Range range) const;

 private:
  /// Returns a row's rank. The rows whose rank is highest are held out.
  std::uint64_t rank(const Rows& tags, std::size_t row, std::uint64_t first) const;
  /// Returns a number that rows share if they have the same labels, or 0 unless the split is stratified.
  float stratum(const Rows& tags, std::size_t row) const;
  std::map<float, std::uint64_t> count_strata(const PassContext& passes) const;
  void find_thresholds(double fraction, const PassContext& passes);

  SplitRule::Kind kind_;
  const RowStore& tags_;
  std::uint64_t first_;
  std::uint64_t total_;
  std::uint64_t held_;
  Random random_;
  RandomSplit at_random_;
  /// Each stratum that has rows to hold out has the lowest rank of those here.
  std::map<float, std::uint64_t> thresholds_;
};

}  // namespace shoal
