#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"
#include "data/labels.h"
#include "data/rows.h"
#include "data/spellings.h"
#include "shoal/message.h"
#include "shoal/results.h"

namespace shoal {

/// The rules by which cells are read and runs are trained are numbered. A change to them makes a new revision, so that
/// a stored model reads values, and a checkpoint goes on, as when it was made. docs/reference/formats.md lists what
/// each changed.
constexpr int kFirstRevision = 1;
constexpr int kRaggedRevision = 3;  ///< From this one on, a list needs no cap, and a cap keeps its last ids.
constexpr int kRevision = 3;

/// These are the parts of a time, each of which is a field.
constexpr std::array<std::string_view, 2> kTimeParts = {"hour", "weekday"};

/// Says which tower of a retrieval model a column belongs to.
enum class Side : std::uint8_t { kUser, kItem };
constexpr std::array<std::string_view, 2> kSideNames = {"user", "item"};
constexpr std::array<Side, 2> kSides = {Side::kUser, Side::kItem};

/// Describes one column of the training data: its name, its role, and how its cells are read.
struct Column {
  static constexpr std::size_t kMostSlots = 4096;

  /// Says where a column's values come from.
  enum class Origin : std::uint8_t {
    kFile,
    kFolder,   ///< The column is a Hive partition, which later data may lack.
    kStep,     ///< Preprocessing makes the column. Such columns come last.
    kJoin,     ///< A joined table fills the column, wherever the data does not.
    kHistory,  ///< The user's earlier items fill the column, wherever the data does not.
    /// A `Joiner` reads a column of the data once more, to look rows up by it. No stored schema has such a column. If
    /// it is a time, its first key sorts as the times do.
    kKey,
    kOptionalKey,  ///< This is a `kKey` that may be absent. A missing time then is `kLatestTime`.
  };

  /// Returns whether a `Joiner` fills the column.
  bool is_joined() const { return origin == Origin::kJoin || origin == Origin::kHistory; }
  bool is_key() const { return origin == Origin::kKey || origin == Origin::kOptionalKey; }

  /// Returns how many ids a row's list may have.
  std::size_t most_ids() const { return is_capped ? slots : kMostSlots; }

  std::string name;
  Role role = Role::kIgnored;
  Origin origin = Origin::kFile;
  /// This is 1 unless the column is multi-valued. Then it is 2 or more: the length to which modules get its lists
  /// padded and, if it `is_capped`, the most ids that a list keeps.
  std::size_t slots = 1;
  char delimiter = '|';        ///< This character separates the ids of a multi-valued column.
  bool may_be_unique = false;  ///< The column's first rows are all different. Training checks the rest.
  std::string table{};         ///< If this names another column, the two share their table rows.
  /// The column's dates have this format, as `parse_formatted` takes it. It is empty for ISO dates and counts of
  /// seconds.
  std::string time_format{};
  Spelling spelling = Spelling::kAsWritten;  ///< The column's ids are rewritten to this spelling.
  /// If this is set, a cell that does not fit its role counts as missing, with a warning. `inspect` sets it for guessed
  /// roles.
  bool bad_cells_are_missing = false;
  bool is_capped = true;  ///< If this is false, the column's lists may be longer than its `slots`.
  /// An option gave the column its role, or names it in a step. Only inference sets this and the next two.
  bool has_given_role = false;
  bool has_given_argument = false;  ///< An option spelled out the slots or the time format, as in "genres=8".
  /// The column is dense and its first rows differ, but float32 makes them all the same.
  bool rounds_to_one_value = false;
  /// For each of `kTimeParts`, this is set as long as no rows have been seen to cover it. If it is still set after
  /// `read_and_split`, the model does not use that part.
  std::array<bool, kTimeParts.size()> is_unused{};
  std::optional<Side> side{};  ///< In data for retrieval, each feature has one.
  bool is_id = false;          ///< The column tells its side's users or items apart.
  bool is_input = true;        ///< If this is false, the column is an id that its tower does not get.
};

/// One sparse feature of a model, and where its keys lie in an encoded row. A sparse or multi-valued column is one
/// field, and a time is two: its hour and its weekday.
struct Field {
  bool is_list() const { return slots > 1; }
  /// Returns the field's one key in a row, or its list.
  template <typename AnyRows>
  auto keys_in(AnyRows& rows, std::size_t row) const {
    return is_list() ? rows.list(row, index) : std::span(rows.keys.data() + row * rows.key_width + index, 1);
  }

  std::string name;
  std::size_t index = 0;   ///< This is the field's place among a row's single keys, or among its lists.
  std::size_t slots = 1;   ///< The field has this many places in a padded row.
  std::size_t column = 0;  ///< This is the column's place in the schema.
  std::string table;       ///< This name seeds the hash of the field's keys.
};

/// A dense column that is no element of a vector.
struct Scalar {
  std::string name;
  std::size_t index = 0;   ///< This is its place among a row's dense values.
  std::size_t column = 0;  ///< This is its place in the schema.
};

/// This encoded time is later than any other.
constexpr std::uint64_t kLatestTime = UINT64_MAX;

/// Names the columns of one history: a list that gives each row the items of its user's earlier rows.
struct History {
  bool operator==(const History&) const = default;

  std::string name;  ///< This is the list's own column, whose slots are the most items in a row.
  std::string item;
  std::string user;
  std::string time;
  std::string condition{};  ///< If this is set, only the rows in which it is above 0 count.
  bool has_dates = false;   ///< The time holds dates, which later data may spell in other ways, and not plain numbers.
};

/// Lists the columns of the training data in their order, and says how their cells are read and preprocessed.
struct Schema {
  std::vector<Column> columns;
  std::vector<std::string> na;
  /// This is false if the data had no header, so that Shoal made the names up.
  bool named = true;
  /// Each column whose role is the label has an entry here, in the order of a row's labels and a model's outputs.
  std::vector<Label> labels;
  std::vector<StepOptions> steps;  ///< Each step has the exact names of its columns.
  int revision = kRevision;        ///< The cells are read by the rules of this revision.
  std::vector<Message> warnings;   ///< A user should hear these about the guesses. They are not stored.
  std::vector<History> histories{};

  std::vector<std::string> names() const;
  std::vector<std::string> names(Role role) const;
  std::size_t count(Role role) const;
  /// Returns the names of `labels`, whose order need not be that of the columns.
  std::vector<std::string> label_names() const;

  /// Returns whether the columns are those of users and items, with no label.
  bool is_for_retrieval() const;
  /// Returns the field that is a side's id.
  Field id_of(Side side) const;
  /// Returns the places of a side's columns among a row's dense values.
  std::vector<std::size_t> dense_places(Side side) const;

  /// Returns the features that come from joined tables or are histories.
  std::vector<std::string> joined_features() const;

  /// Returns the history whose list has this name, or null.
  const History* history_named(const std::string& name) const;
  /// Returns the column whose ids a column has: the item of a history, and otherwise that column itself.
  std::string source_of_ids(const std::string& name) const;

  /// Returns whether a list of the column that is too long keeps its last ids, and not its first.
  bool keeps_last_ids(const Column& column) const {
    return revision >= kRaggedRevision || column.origin == Column::Origin::kHistory;
  }
  /// Returns this schema with each list capped at its slots, so that it can be padded.
  Schema capped() const;

  /// Reads cells as `other` does: with its missing values and classes, and its columns' delimiters and spellings.
  void take_spellings(const Schema& other);

  std::vector<Scalar> scalars() const;
  std::vector<Field> fields() const;
  std::vector<std::string> field_names() const;
  /// Returns the parts of times that are marked as `Column::is_unused`.
  std::vector<Field> unused_time_parts() const;
  /// Returns the shape of an encoded row, without a weight or a tag.
  RowShape shape() const;
  /// Returns, for each key of a padded row, the key that its field's rare and unseen ids share.
  std::vector<std::uint64_t> unknown_keys() const;

  /// Throws an `InputError` unless inference could have given this schema.
  void check() const;
  void write(Writer& message) const;
  static Schema read(Reader& message);
};

/// Returns "label", "dense", "sparse", "ignored", "multi", "time" or "weight".
std::string_view role_name(Role role);
std::optional<Role> role_from_name(std::string_view name);

/// Returns whether a model learns from the columns that have this role.
constexpr bool is_feature(Role role) { return role != Role::kLabel && role != Role::kWeight && role != Role::kIgnored; }

}  // namespace shoal
