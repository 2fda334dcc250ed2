#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/schema.h"

namespace shoal {

/// The least hashes of a set of rows (a bottom-k sketch). They are a sample that does not depend on the rows' order, so
/// two sketches tell whether their sets overlap.
struct RowSketch {
  static constexpr std::size_t kSize = 8192;

  using Hasher = std::function<std::vector<std::uint64_t>(const Rows& rows)>;

  /// Returns an empty sketch of the labels, numbers and single ids that come straight from the data.
  static RowSketch of(const Schema& schema);

  /// Returns the function that hashes rows of this schema before any step, or an empty one if the schema lacks one of
  /// the sketch's `columns`.
  Hasher hasher(const Schema& schema) const;

  /// Adds hashes in any order. Call `finish` after the last.
  void add(std::span<const std::uint64_t> more);
  void finish();

  /// Estimates the share of this sketch's rows that are also among those of `other`.
  double share_in(const RowSketch& other) const;

  std::vector<std::string> columns;      ///< These are the names of the labels, fields and dense columns it hashes.
  std::vector<std::uint64_t> hashes{};   ///< After `finish`, they rise, and there are `kSize` at most.
  std::uint64_t threshold = UINT64_MAX;  ///< After `finish`, no row is left out whose hash is at most this.
};

}  // namespace shoal
