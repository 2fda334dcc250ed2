#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dictionary.h"
#include "data/sample.h"
#include "data/schema.h"

namespace shoal {

/// The column by which rows are split. It need not be a feature.
struct SplitColumn {
  std::string column;
  bool is_time = false;       ///< Then tags rise with the time. Otherwise they are hashes of a group's id.
  std::string time_format{};  ///< That of the column.
};

struct ReadPlan {
  RowShape shape() const;

  const Schema& schema;
  bool with_label = true;
  std::size_t threads = 1;
  /// Read only one of `parts` stretches of about equal size, which together are all rows in order.
  std::size_t part = 0;
  std::size_t parts = 1;
  /// Lets a stretch start at the line break nearest to its first byte, without reading all before it. If that break is
  /// inside a cell, reading the stretch before it fails. Errors then name wrong lines.
  bool seeks = false;
  bool with_weight = false;  ///< If the schema has one.
  std::optional<SplitColumn> tag;
  bool keeps_bad_rows = false;       ///< Those that the source skips then stay in their places, with NaN as the label.
  std::uint64_t* skipped = nullptr;  ///< Their number is added to this.
  std::string group{};               ///< A column for `Rows::groups`, or empty.
  std::vector<std::string> texts{};  ///< Columns for `Rows::texts`.
  Dictionary* ids = nullptr;         ///< Gets the text of every id.
};

/// Which cells of a source the parts of an encoded row come from. A position counts the source's columns, then one
/// that is always empty, then the elements of `vectors`.
struct ColumnSources {
  /// A column of lists that stands for several.
  struct Vector {
    std::string name;
    std::size_t column = 0;
    std::size_t size = 0;
  };

  /// Finds what `plan` needs among the columns of a source: by name, or by position where one side has no names of its
  /// own. Throws if something is absent.
  ColumnSources(const ReadPlan& plan, const Sample& source);

  /// Those of the source that are used.
  std::set<std::size_t> columns() const;

  std::size_t empty = 0;  ///< The position of the empty one.
  std::optional<std::size_t> label;
  std::optional<std::size_t> weight;
  std::optional<std::size_t> tag;
  std::optional<std::size_t> group;
  std::vector<std::size_t> texts;
  std::vector<std::size_t> dense;
  std::vector<std::size_t> ids;  ///< For the sparse, multi-valued and time columns.
  std::vector<Vector> vectors;
  std::vector<std::string> absent;  ///< Columns that may be, and are read as missing.
};

}  // namespace shoal
