#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/cells.h"
#include "data/schema.h"

// What the name and the first cells of a column suggest.

namespace shoal {

enum class GuessLevel : std::uint8_t {
  /// Each column is one quantity or one id, unless its type is a list. A user's module has shapes that count on that,
  /// and so do checkpoints that name no guesses.
  kPlain,
  /// Also lists in text, times, weights, codes, Hive partitions, and columns that are unique in every row.
  kFull,
};

struct ColumnSample {
  const std::string& name;
  const std::vector<std::string>& cells;
  const MissingValues& missing;
  std::optional<Role> known_role;
  bool is_list = false;  ///< By its type.
  int revision = kRevision;
  /// The cells with their marks of thousands and decimals, if `cells` have lost some.
  const std::vector<std::string>* originals = nullptr;
};

/// Such as "C14": click logs name their categorical columns C and their counts I.
bool is_numbered(std::string_view name, char letter);

/// Its length, if the column holds equally long lists of quantities.
std::optional<std::size_t> guess_vector(const ColumnSample& sample, GuessLevel guesses);

/// For any other column but the label.
Role guess_role(const ColumnSample& sample, GuessLevel guesses);

/// Sets the delimiter of a multi-valued column, and leaves room for longer lists than its first.
void infer_list_layout(const ColumnSample& sample, Column& column);

/// The formats that fit the column's dates, as `find_time_formats` gives them. Unless the column `is_time` for sure,
/// what could as well be numbers or versions needs the name of a time.
std::vector<std::string> guess_time_formats(const ColumnSample& sample, bool is_time);

/// Whether the cells start like 01/02/2024, or have a time of day beside more numbers.
bool look_like_dates(const ColumnSample& sample);

/// Whether NumPy has put dots in the place of the middle of some lists.
bool has_shortened_lists(const ColumnSample& sample);

/// Whether the column's numbers differ, but are all the same in float32.
bool rounds_to_one_value(const ColumnSample& sample);

/// Whether there are enough cells to tell, and no two are alike.
bool looks_unique(const ColumnSample& sample);

/// The words for 0 and 1, if the labels are two words that have no such meaning of their own.
std::vector<std::string> guess_classes(const ColumnSample& labels);

}  // namespace shoal
