#pragma once

#include <optional>
#include <vector>

#include "data/source.h"
#include "prepare/joins.h"

namespace shoal {

/// Fills in the joined columns and the histories of encoded rows, before they are preprocessed. The rows must be read
/// with `keyed_schema`, which also has the columns to look them up by. A value that a row brings itself is kept.
///
/// It borrows the joins. Without any, it changes nothing. Threads may use it at once.
class Joiner {
 public:
  /// Counts the rows for which a lookup found less than they need.
  struct Misses {
    void add(const Misses& other);

    std::vector<std::uint64_t> keys{};  ///< Each table counts here the rows whose key it lacks.
    std::uint64_t without_time = 0;     ///< These rows got their users' latest items.
    std::uint64_t too_old = 0;          ///< A history of these rows may reach back beyond the items that are kept.
  };

  /// The rows of a log can add to histories, so they must have times. Throws if the joins do not suit the schema.
  Joiner(const Schema& schema, const Joins* joins, bool is_log = false);

  /// Returns a column that reads the ids of `column` as keys to look up.
  static Column key_of(const Column& column);

  const Schema& keyed_schema() const { return keyed_; }

  /// Fills in the columns of the tables alone, and leaves the rows' shape as it is.
  void fill_from_tables(Rows& rows, Misses& misses) const;
  /// Returns what a row of a log adds to the schema's history number `history`, once the tables have filled it in.
  std::optional<SortedIndex::Entry> entry_of(std::size_t history, const Rows& rows, std::size_t row) const;
  /// Takes the times from the rows, so that they get their users' latest items.
  void clear_times(Rows& rows) const;
  /// Fills in all, and gives the rows the shape of the original schema.
  void apply(Rows& rows, Misses& misses) const;
  void warn_of(const Misses& misses, std::uint64_t rows, const std::string& origin, const Context& context) const;

  /// Does what `Source::read` does, and applies the joins to each block first. The plan must have the keyed schema.
  std::uint64_t read(const Source& source, const ReadPlan& plan, const ConsumerFactory& consumers,
                     const Context& context) const;

 private:
  static constexpr std::size_t kUnused = SIZE_MAX;

  /// Where a single id or a list lies in a row, and how the row says that it is missing.
  struct Place {
    std::size_t index = kUnused;
    std::uint64_t missing = 0;
    std::size_t most_ids = 1;
    bool keeps_last_ids = true;
  };

  /// Where a row has the key of one table, and each of its columns. The schema may no longer use some.
  struct TableUse {
    const JoinedTable& table;
    Place key;
    std::vector<std::size_t> dense{};
    std::vector<Place> ids{};
    std::vector<Place> lists{};
  };

  /// Where a row has the columns of one history.
  struct HistoryUse {
    const SortedIndex& index;
    Place list;
    Place item;
    Place user;
    std::size_t time;
    std::size_t label = kUnused;      ///< The condition is this label,
    std::size_t condition = kUnused;  ///< or this dense value.
  };

  void add_table(const JoinedTable& table, const Schema& schema);
  void add_history(const History& history, const Schema& schema);
  /// Adds a column to the keyed schema, unless it is there, and returns its place among the dense values or the keys.
  std::size_t add_key(const Column& key);
  Place add_id_key(const std::string& name, const Schema& schema);
  /// Fills in one row from the table's record that starts at the integer `record`.
  void fill_row(const TableUse& use, std::uint64_t record, Rows& rows, std::size_t row,
                IntegerArray::Scratch& scratch) const;
  void fill_histories(Rows& rows, Misses& misses) const;
  void drop_keys(Rows& rows) const;

  const Joins* joins_;
  bool is_log_;
  Schema keyed_;
  RowShape shape_;                ///< This is the shape of the original schema.
  std::size_t made_columns_ = 0;  ///< Steps make so many columns, which stay behind the added keys.
  std::vector<TableUse> tables_;
  std::vector<HistoryUse> histories_;
};

}  // namespace shoal
