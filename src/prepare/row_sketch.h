#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/schema.h"

namespace shoal {

/// The least hashes of a set of rows (a bottom-k sketch). They are a sample that does not depend on the rows' order, so
/// two sketches tell whether their sets overlap.
///
/// The rows that have a label of 0 are one *class*, and the others are another. Each has its own sample, so that a rare
/// class is seen too. A hash has the class as its top bit, and otherwise depends on the features alone.
struct RowSketch {
  /// Each class keeps the hashes of so many rows.
  static constexpr std::size_t kSize = 8192;

  using Hasher = std::function<std::vector<std::uint64_t>(const Rows& rows)>;

  /// Returns an empty sketch of the numbers and single ids that come straight from the data.
  static RowSketch of(const Schema& schema);

  /// Returns the function that hashes rows of this schema as they were read, or an empty one if the schema lacks one of
  /// the sketch's `columns`.
  Hasher hasher(const Schema& schema) const;

  /// Adds hashes in any order. Call `finish` after the last.
  void add(std::span<const std::uint64_t> more);
  void finish();

  /// Returns the sketch that the same rows would have if they were read without their labels.
  RowSketch without_labels() const;

  /// Estimates, for each class, the share of these rows that are rows of `earlier` once more. It is 0 if it is tiny, or
  /// if the rows match no more often than those of `earlier` match one another.
  std::array<double, 2> shares_repeated_from(const RowSketch& earlier) const;

  std::vector<std::string> columns;     ///< These are the names of the fields and dense columns that it hashes.
  std::vector<std::uint64_t> hashes{};  ///< After `finish`, they are sorted. Rows that are alike each have their own.
  /// After `finish`, no row is left out whose hash is below the limit of its class.
  std::array<std::uint64_t, 2> limits{UINT64_MAX / 2, UINT64_MAX};
};

}  // namespace shoal
