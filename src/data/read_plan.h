#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dictionary.h"
#include "data/sample.h"
#include "data/schema.h"

namespace shoal {

/// The column whose values decide which rows are held out for validation. It need not be a feature. A row's value in
/// that column is encoded as the row's *tag*.
struct SplitColumn {
  std::string column;
  bool is_time = false;       ///< If this is set, tags rise with the time. Otherwise they are hashes of a group's id.
  std::string time_format{};  ///< The column's dates have this format.
};

/// Says what one read of a source is to encode: which columns, which part of the rows, and on how many threads.
struct ReadPlan {
  RowShape shape() const;
  /// Returns the bytes of a row by which readers choose how many rows to put in a block.
  std::size_t row_bytes() const;

  const Schema& schema;
  bool with_label = true;
  std::size_t threads = 1;
  /// The read takes only one of `parts` parts of about equal size, which together are all rows in order.
  std::size_t part = 0;
  std::size_t parts = 1;
  /// If this is set, a part may start at the line break nearest to its first byte, without reading all before it. If
  /// that break is inside a cell, reading the part before it fails. Errors then name wrong lines.
  bool seeks = false;
  bool with_weight = false;  ///< The weight is read only if the schema has one.
  std::optional<SplitColumn> tag;
  bool keeps_bad_rows = false;       ///< Rows that the source skips then stay in their places, with NaN as the label.
  std::uint64_t* skipped = nullptr;  ///< The number of skipped rows is added to this.
  std::string group{};               ///< This column, if any, fills `Rows::groups`.
  std::vector<std::string> texts{};  ///< These columns fill `Rows::texts`.
  Dictionary* ids = nullptr;         ///< If this is set, it gets the text of every id.
  /// The schema has only some of a model's labels, so a row may lack them all.
  bool omits_labels = false;
  std::size_t extra_bytes = 0;  ///< A consumer needs so many more bytes for each row of a block.
};

/// Says what happens if a source lacks a column.
enum class IfAbsent : std::uint8_t { kFail, kWarn, kMissing };

IfAbsent if_absent(const Column& column, const Schema& schema);

/// Maps the labels, dense values and ids of an encoded row to the positions of the source's cells that they come from.
/// A position counts the source's columns, then one that is always empty, then the elements of `vectors`.
struct ColumnSources {
  /// A source's column of equally long lists, each element of which is a column of the schema.
  struct Vector {
    std::string name;
    std::size_t column = 0;
    std::size_t size = 0;
  };

  /// Finds what `plan` needs among the columns of a source: by name, or by position where one side has no names of its
  /// own. Throws if something is absent.
  ColumnSources(const ReadPlan& plan, const Sample& source);

  /// Some of the features, by their places in `dense` and in `ids`.
  struct Subset {
    std::vector<std::size_t> dense;
    std::vector<std::size_t> ids;
  };

  /// Returns the features that come from those of the source's columns that are `chosen`.
  Subset features_from(const std::vector<bool>& chosen) const;
  /// Returns the source's columns that are used.
  std::set<std::size_t> columns() const;

  std::size_t empty = 0;            ///< This is the position of the column that is always empty.
  std::vector<std::size_t> labels;  ///< This is empty if the plan reads no labels.
  std::optional<std::size_t> weight;
  std::optional<std::size_t> tag;
  std::optional<std::size_t> group;
  std::vector<std::size_t> texts;
  std::vector<std::size_t> dense;
  std::vector<std::size_t> ids;  ///< The sparse, multi-valued and time columns are here.
  std::vector<Vector> vectors;
  std::vector<std::string> absent;  ///< The source lacks these columns, which is allowed, so they are read as missing.
  bool reads_empty = false;         ///< Some column is absent, with or without a warning.
};

}  // namespace shoal
