#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/cells.h"
#include "data/schema.h"

// What the name and the first cells of a column suggest.

namespace shoal {

enum class Guesses : std::uint8_t {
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
};

/// Such as "C14": click logs name their categorical columns C and their counts I.
bool is_numbered(std::string_view name, char letter);

/// Its length, if the column holds equally long lists of quantities.
std::optional<std::size_t> guess_vector(const ColumnSample& sample, Guesses guesses);

/// For any other column but the label.
Role guess_role(const ColumnSample& sample, Guesses guesses);

/// Sets the delimiter of a multi-valued column, and leaves room for longer lists than its first.
void size_up_lists(const ColumnSample& sample, Column& column);

/// Whether the cells are dates such as 01/02/2024, in which the day and the month cannot be told apart.
bool looks_like_unclear_dates(const ColumnSample& sample);

/// Whether there are enough cells to tell, and no two are alike.
bool looks_unique(const ColumnSample& sample);

/// The words for 0 and 1, if the labels are two words that have no such meaning of their own.
std::vector<std::string> guess_classes(const ColumnSample& labels);

}  // namespace shoal
