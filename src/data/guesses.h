#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/cells.h"
#include "data/schema.h"

// These functions guess what a column holds from its name and its first cells.

namespace shoal {

/// Says how much schema inference may guess about the columns that no option names.
enum class GuessLevel : std::uint8_t {
  /// Each column is one quantity or one id, unless its type is a list. A user's module has shapes that count on that,
  /// and so do checkpoints that name no guesses.
  kPlain,
  /// Inference also recognizes lists in text, times, weights, codes, Hive partitions, and columns that are unique in
  /// every row.
  kFull,
};

/// The name and the first cells of one column, from which its role is guessed.
struct ColumnSample {
  const std::string& name;
  const std::vector<std::string>& cells;
  const MissingValues& missing;
  std::optional<Role> known_role;
  bool is_list = false;  ///< This is set if the column's type is a list.
  int revision = kRevision;
  /// If `cells` were rewritten as plain numbers, these are the cells with their marks of thousands and decimals.
  const std::vector<std::string>* originals = nullptr;
};

/// Returns whether `name` is `letter` and a number, such as "C14". Click logs name their categorical columns C and
/// their counts I.
bool is_numbered(std::string_view name, char letter);

/// Returns the length of the vectors, if the column holds equally long lists of quantities.
std::optional<std::size_t> guess_vector(const ColumnSample& sample, GuessLevel guesses);

/// Guesses the role of a column that is neither a vector nor the label.
Role guess_role(const ColumnSample& sample, GuessLevel guesses);

/// Sets the delimiter of a multi-valued column, and leaves room for longer lists than its first.
void infer_list_layout(const ColumnSample& sample, Column& column);

/// Returns the formats that fit the column's dates, as `find_time_formats` gives them. Unless the column `is_time` for
/// sure, cells that could as well be numbers or versions count only if the column is named like a time.
std::vector<std::string> guess_time_formats(const ColumnSample& sample, bool is_time);

/// Returns whether the cells start like 01/02/2024, or have a time of day beside more numbers.
bool look_like_dates(const ColumnSample& sample);

/// Returns whether NumPy has put dots in the place of the middle of some lists.
bool has_shortened_lists(const ColumnSample& sample);

/// Returns whether the column's numbers differ, but are all the same in float32.
bool rounds_to_one_value(const ColumnSample& sample);

/// Returns whether there are enough cells to tell, and no two are alike.
bool looks_unique(const ColumnSample& sample);

/// Returns whether there are enough cells to tell, and most of their times lie on seven days or fewer. Later rows may
/// then have hours or weekdays that these lack.
bool looks_like_short_period(const ColumnSample& sample, const std::string& time_format);

/// Returns the words for 0 and 1, if the labels are two words that have no such meaning of their own.
std::vector<std::string> guess_classes(const ColumnSample& labels);

}  // namespace shoal
