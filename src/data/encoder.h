#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/cells.h"
#include "data/column_keys.h"
#include "data/label_reader.h"
#include "data/lists.h"
#include "data/read_plan.h"
#include "shoal/error.h"

namespace shoal {

/// Reports a cell that cannot be read. The source that catches the error adds the file and the line.
class CellError : public InputError {
 public:
  using InputError::InputError;
};

/// The number of a row of a block that cannot be read, and what is wrong with it.
struct BadRow {
  std::size_t row = 0;
  Message fault;
};

/// Reports a bad row by its number in the block, so that the reader can name its file and line.
class RowError : public InputError {
 public:
  explicit RowError(const BadRow& bad) : InputError(bad.fault), row(bad.row) {}
  std::size_t row;
};

/// Counts the cells of one column that did not fit its role, where `Column::bad_cells_are_missing` is set.
struct BadCells {
  std::uint64_t count = 0;
  Message first_fault;
};

/// The first rows in which a binary label is 0 and in which it is -1. A column may have only one of the two.
struct FirstNegatives {
  std::optional<std::size_t> zero;
  std::optional<std::size_t> minus_one;
};

/// The bad rows, bad cells and lost values that an encoder met in one block, and the text of its ids.
struct BlockDiagnostics {
  static constexpr std::size_t kMostNamed = 3;

  std::vector<std::uint64_t> overflows;  ///< Each dense column counts its values that float32 cannot hold.
  /// Each column of ids counts its lists that were cut, or its cells that were not times.
  std::vector<std::uint64_t> lost_ids;
  std::vector<FirstNegatives> negatives;  ///< Each label has its own.
  std::uint64_t bad_rows = 0;
  std::vector<BadRow> named_rows;             ///< These are the first few bad rows.
  std::map<std::string, BadCells> bad_cells;  ///< The key is the column's name.
  Dictionary ids;                             ///< This is filled only if the plan asks for the ids.
};

/// Turns the cells of one thread's blocks into labels, floats and keys. Columns are numbered as in `ColumnSources`.
class Encoder {
 public:
  static constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();

  Encoder(const ReadPlan& plan, bool skips_bad_rows);

  /// Starts a block.
  void begin();
  /// Sets the decimal mark, as `parse_localized` takes it.
  void set_decimal_mark(char decimal) { decimal_ = decimal; }
  /// Ends a block. It takes the bad rows out or, if the plan keeps them, gives them NaN as their labels.
  void end(Rows& block);
  const BlockDiagnostics& diagnostics() const { return diagnostics_; }

  /// Fills `row` of `block`. `cells` are the source's columns.
  void encode(const ColumnSources& sources, std::span<const std::string_view> cells, Rows& block, std::size_t row);
  /// Fills `row` with the features of the block's first row, but for those that `differ`, which come from `cells`.
  void encode_like_first(const ColumnSources& sources, const ColumnSources::Subset& differ,
                         std::span<const std::string_view> cells, Rows& block, std::size_t row);
  /// Notes a bad row, or throws a `RowError` unless those are skipped.
  void refuse(std::size_t row, const CellError& error);

  /// Encodes the cell of the schema's label number `index`.
  float label(std::size_t index, std::size_t row, std::string_view cell);
  /// Refuses a row of several labels if all are missing.
  void require_a_label(const Rows& block, std::size_t row);
  float weight(std::string_view cell);
  std::uint64_t tag(std::string_view cell) const;
  std::uint64_t group(std::string_view cell) const;

  [[gnu::always_inline]] float dense(std::size_t column, std::string_view cell) {
    cell = trim(cell);
    if (missing_.contains(cell)) return kMissing;
    const std::optional<double> value = decimal_ == ',' ? std::nullopt : parse_number(cell);
    return dense(column, value ? *value : localized_number(column, cell));
  }

  /// Returns whether a number may be a spelling of missing, so that only its text can tell.
  bool has_numeric_missing() const;

  float dense(std::size_t column, double value) {
    if (!(value > kLargest || value < -kLargest)) return static_cast<float>(value);
    ++diagnostics_.overflows[column];
    return kMissing;
  }

  /// Sets the column's keys, or its list, in `row` of `block`.
  [[gnu::always_inline]] void ids(std::size_t column, std::string_view cell, Rows& block, std::size_t row) {
    const IdColumn& own = ids_[column];
    if (!own.is_plain || decimal_ == ',') return special_ids(column, trim(cell), block, row);
    block.keys[row * block.key_width + own.index] = key(own.keys, trim(cell));
  }

  /// Throws a `CellError` with the fault of a cell in a column of ids, unless its bad cells count as missing.
  void refuse_id(std::size_t column, const std::string& fault) {
    report_bad_cell(plan_.schema.columns[ids_[column].column], fault);
  }

  /// Throws unless a list of `size` items fits.
  static void check_size(const ColumnSources::Vector& vector, std::size_t size);

 private:
  static constexpr double kLargest = std::numeric_limits<float>::max();

  /// Says how the cells of one sparse, multi-valued or time column become keys, and where in a row those go.
  struct IdColumn {
    Role role;
    bool is_plain;  ///< In a plain column, a cell is one id, as it is written.
    char delimiter;
    Spelling spelling;
    std::size_t index;  ///< This is the `Field::index` of the column's first field.
    std::size_t most_ids;
    ColumnKeys keys;
    ColumnKeys weekday_keys;
    std::size_t column;  ///< This is the column's place in the schema.
    bool keeps_last_ids;
    bool has_dates;  ///< The column orders a history by dates.
  };

  [[gnu::always_inline]] std::uint64_t key(const ColumnKeys& keys, std::string_view trimmed) {
    return missing_.contains(trimmed) ? keys.missing() : noted_key(keys, canonical_id(trimmed));
  }

  [[gnu::always_inline]] std::uint64_t noted_key(const ColumnKeys& keys, std::string_view canonical) {
    const std::uint64_t result = keys.of(canonical);
    if (plan_.ids != nullptr) diagnostics_.ids.add(result, canonical);
    return result;
  }

  /// Throws a `CellError`, or notes the fault and returns `kMissing` if the column's bad cells count as missing.
  float report_bad_cell(const Column& column, const Message& fault);
  double localized_number(std::size_t column, std::string_view cell);
  std::uint64_t history_time(const IdColumn& own, std::string_view cell) const;
  void special_ids(std::size_t column, std::string_view cell, Rows& block, std::size_t row);
  std::span<const std::uint64_t> list_ids(std::size_t column, std::string_view cell);
  std::span<const std::string_view> with_elements(const ColumnSources& sources,
                                                  std::span<const std::string_view> cells);

  const ReadPlan& plan_;
  bool skips_bad_rows_;
  MissingValues missing_;
  std::vector<LabelReader> labels_;
  std::vector<IdColumn> ids_;
  std::vector<const Column*> dense_;
  std::size_t read_keys_ = 0;  ///< The encoder fills this many of a row's keys, and preprocessing fills the others.
  char decimal_ = 0;

  BlockDiagnostics diagnostics_;
  std::vector<bool> is_bad_;
  std::vector<ListScanner> lists_;     ///< The first is for ids, and the others for vectors.
  std::vector<std::string> expanded_;  ///< Each vector has a text here into which a sparse one is expanded.
  std::string respelled_;
  std::vector<std::string_view> list_items_;
  std::vector<std::uint64_t> list_keys_;
  std::vector<std::string_view> cells_;
};

}  // namespace shoal
