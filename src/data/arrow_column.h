#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/arrow_values.h"

namespace shoal {

/// Reads one column of an Arrow batch: plain values or lists of them, perhaps inside structs.
class ArrowColumn {
 public:
  /// The memory in which a cell of a column, which may be a list, is written out as text.
  struct Scratch : ArrowValues::Scratch {
    std::string list;
  };

  static bool is_list(const arrow::Schema& type);
  static bool is_supported(const arrow::Schema& type, int revision);

  /// `path` leads from child to child, to a column that is supported.
  ArrowColumn(const arrow::Schema& batch_type, const arrow::Array& batch, std::span<const std::size_t> path,
              int revision);

  bool has_lists() const { return !levels_.empty(); }
  /// Returns the indices in `values` of a row's value or of its list's items, however deep they lie, or nothing for
  /// null.
  std::optional<Range> find(std::size_t row) const;
  const ArrowValues& values() const { return *values_; }
  /// Returns a row's cell as a CSV file would hold it. A list is in brackets.
  std::string_view text(std::size_t row, Scratch& scratch) const;

 private:
  /// One level of nesting in a column of lists.
  struct Level {
    const arrow::Array* array;
    char kind;         ///< This is the last letter of "+l", "+L" or "+w", or 'v' or 'V' for a view of either width.
    std::size_t size;  ///< Lists of a fixed size have this many items.
  };

  /// Returns the items of some neighbouring lists.
  static Range items_of(const Level& level, Range lists);

  std::size_t offset_ = 0;
  /// These are the enclosing structs that have nulls, each with the position of row 0.
  std::vector<std::pair<const arrow::Array*, std::size_t>> structs_;
  std::vector<Level> levels_;
  std::optional<ArrowValues> values_;
};

}  // namespace shoal
