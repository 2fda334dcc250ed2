#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shoal/results.h"

namespace shoal {

/// Columns that have one value in a whole file: the name and the cell of each.
using Partitions = std::vector<std::pair<std::string, std::string>>;

/// The first rows of a source, as text, to infer roles from.
struct Sample {
  static constexpr std::size_t kMostRows = 2000;
  static constexpr std::size_t kMostCells = 2'000'000;

  std::size_t rows() const;
  /// Whether more rows would take too much room for what they tell.
  bool is_large() const;
  /// Adds the columns that it lacks, and returns their cells.
  std::vector<std::string> add(const Partitions& given);
  /// Adds the rows of another, up to `most_rows` in all, to the columns that both have. If both are keyed, it first
  /// takes over the columns that only the other has.
  void extend(const Sample& other, std::size_t most_rows);
  /// Returns a column's cells as they were before `normalize_numbers` rewrote them as plain numbers.
  const std::vector<std::string>& as_written(std::size_t column) const {
    return originals.contains(column) ? originals.at(column) : cells[column];
  }

  std::string origin;  ///< For messages.
  bool named = true;   ///< False if the names were made up.
  std::vector<std::string> names;
  std::vector<std::vector<std::string>> cells;  ///< For each column, trimmed.
  std::map<std::size_t, Role> known_roles;      ///< For the columns whose role the source can tell.
  std::set<std::size_t> lists;                  ///< Those whose type is a list.
  std::size_t partitions = 0;                   ///< How many of the last ones come from the names of folders.
  /// The former cells of the columns that `normalize_numbers` changed.
  std::map<std::size_t, std::vector<std::string>> originals{};
  /// Whether each row names its own columns, as in JSON Lines, so that a column that one file lacks is missing there.
  bool is_keyed = false;
  /// The formats of the dates in the columns that an earlier model has read, which need not be guessed again.
  std::map<std::size_t, std::string> known_time_formats{};
};

}  // namespace shoal
