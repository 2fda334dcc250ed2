#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shoal/results.h"

namespace shoal {

/// Lists the name and the value of each column that has one value in a whole file, as a Hive partition does.
using Partitions = std::vector<std::pair<std::string, std::string>>;

/// The names of a source's columns and its first rows as text, from which the columns' roles are inferred.
struct Sample {
  static constexpr std::size_t kMostRows = 2000;
  static constexpr std::size_t kMostCells = 2'000'000;

  std::size_t rows() const;
  /// Returns whether more rows would take too much memory for what they tell.
  bool is_large() const;
  /// Returns whether a column has the row numbers that pandas or R write first.
  bool has_row_numbers(std::size_t column) const;
  /// Returns whether a column carries no information: row numbers, or what a separator at the end of each line leaves.
  bool is_by_product(std::size_t column) const;
  /// Adds those partitions that are not yet columns, and returns their values.
  std::vector<std::string> add(const Partitions& given);
  /// Adds a joined column without cells, and returns its place.
  std::size_t add_joined(const std::string& name);
  /// Adds the rows of `other`, up to `most_rows` in all, to the columns that both samples have. If both are keyed, it
  /// first adds the columns that only `other` has.
  void extend(const Sample& other, std::size_t most_rows);
  /// Returns a column's cells as they were before `normalize_numbers` rewrote them as plain numbers.
  const std::vector<std::string>& as_written(std::size_t column) const {
    return originals.contains(column) ? originals.at(column) : cells[column];
  }

  std::string origin;  ///< Messages call the source this.
  bool named = true;   ///< This is false if the names were made up.
  std::vector<std::string> names;
  std::vector<std::vector<std::string>> cells;  ///< Each column has its cells here, trimmed.
  std::map<std::size_t, Role> known_roles;      ///< The source itself can tell the roles of these columns.
  std::set<std::size_t> lists;                  ///< The type of these columns is a list.
  std::size_t partitions = 0;                   ///< This many of the last columns come from the names of folders.
  /// These are the former cells of the columns that `normalize_numbers` changed.
  std::map<std::size_t, std::vector<std::string>> originals{};
  /// In a keyed sample each row names its own columns, as in JSON Lines, so a column that one file lacks is missing
  /// there.
  bool is_keyed = false;
  /// An earlier model has read the dates of these columns, so their formats need not be guessed again.
  std::map<std::size_t, std::string> known_time_formats{};
  /// These columns come from joined tables. They count among the `partitions`, since the data's header lacks them.
  std::set<std::size_t> joined{};
  std::map<std::string, std::string> join_keys{};  ///< Each column of a joined table has the data's key column here.
};

}  // namespace shoal
