#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/permutation.h"
#include "prepare/host_rows.h"

// Which rows are held out for validation. That does not depend on how the rows are divided among hosts.

namespace shoal {

/// A `fraction` of `rows`, rounded down.
std::size_t fraction_of(std::size_t rows, double fraction);

class RandomSplit {
 public:
  RandomSplit(std::uint64_t rows, std::uint64_t held, std::uint64_t seed)
      : order_(rows, Random(seed, Stream::kSplit)), held_(held) {}
  bool is_held(std::uint64_t row) const { return held_ > 0 && order_.inverse(row) < held_; }

 private:
  Permutation order_;
  std::uint64_t held_;
};

struct SplitRule {
  enum class Kind : std::uint8_t { kRandom, kStratified, kGroup, kTime };

  /// Reads `--split`.
  explicit SplitRule(const std::string& text);
  /// What it needs to be read with each row. Throws if the schema has no such column.
  std::optional<SplitColumn> tag(const Schema& schema) const;

  Kind kind;
  std::string column;
};

class Split {
 public:
  /// It borrows `rows.tags`, which must be there for a stratified split too.
  Split(const SplitRule& rule, double fraction, std::uint64_t seed, const ReadResult& rows, const PassContext& passes);

  bool holds_any() const { return held_ > 0; }
  /// For each of this host's rows in `range`.
  std::vector<bool> are_held(Range range) const;

 private:
  /// The rows whose rank is highest are held.
  std::uint64_t rank(const Rows& tags, std::size_t row, std::uint64_t first) const;
  float stratum(const Rows& tags, std::size_t row) const {
    return kind_ == SplitRule::Kind::kStratified ? tags.labels[row] : 0;
  }
  std::map<float, std::uint64_t> count_strata(const PassContext& passes) const;
  void find_thresholds(double fraction, const PassContext& passes);

  SplitRule::Kind kind_;
  const RowStore& tags_;
  std::uint64_t first_;
  std::uint64_t total_;
  std::uint64_t held_;
  Random random_;
  RandomSplit at_random_;
  std::map<float, std::uint64_t> thresholds_;  ///< For each stratum that has rows to hold, the lowest such rank.
};

}  // namespace shoal
