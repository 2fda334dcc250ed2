#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"
#include "data/rows.h"
#include "data/spellings.h"
#include "shoal/results.h"

namespace shoal {

/// The rules by which cells are read and runs are trained are numbered. A change to them makes a new revision, so that
/// a stored model reads values, and a checkpoint goes on, as when it was made. docs/formats.md lists what each changed.
constexpr int kFirstRevision = 1;
constexpr int kRevision = 2;

struct Column {
  static constexpr std::size_t kMostSlots = 4096;

  enum class Origin : std::uint8_t {
    kFile,
    kFolder,  ///< A Hive partition, which later data may lack.
    kStep,    ///< Made by preprocessing. These come last.
  };

  std::string name;
  Role role = Role::kIgnored;
  Origin origin = Origin::kFile;
  std::size_t slots = 1;       ///< If it is multi-valued: the most ids in a row, 2 or more.
  char delimiter = '|';        ///< And what is between them.
  bool may_be_unique = false;  ///< Its first rows say so. Training finds out.
  std::string table{};         ///< The column whose table rows its ids share, or empty.
  /// How its dates are spelled, as `parse_formatted` takes it. It is empty for ISO dates and counts of seconds.
  std::string time_format{};
  Spelling spelling = Spelling::kAsWritten;  ///< Of its ids.
  /// Whether a cell that does not fit its role counts as missing, with a warning. `inspect` sets it for guessed roles.
  bool bad_cells_are_missing = false;
  /// Whether an option gave it its role, or names it in a step. Only inference sets this and the next two.
  bool has_given_role = false;
  bool has_given_argument = false;   ///< Whether an option spelled out its slots or its time format, as in "genres=8".
  bool rounds_to_one_value = false;  ///< Its first rows are dense and differ, but float32 makes them all the same.
};

/// What a model takes as one sparse feature. A sparse or multi-valued column is one, and a time is two.
struct Field {
  std::string name;
  std::size_t first = 0;  ///< Among the keys of a row.
  std::size_t slots = 1;
  std::size_t column = 0;  ///< In the schema.
  std::string table;       ///< The name that its keys are made with.
};

/// The columns of the training data, in its order, and how their cells are read.
struct Schema {
  std::vector<Column> columns;
  std::vector<std::string> na;
  /// False if the data had no header, so that Shoal made the names up.
  bool named = true;
  /// False lets a label be any number, for a user's module with a loss of its own.
  bool binary_labels = true;
  std::vector<std::string> classes;   ///< The words for 0 and 1, or none.
  std::vector<StepOptions> steps;     ///< With the exact names of their columns.
  int revision = kRevision;           ///< The rules by which its cells are read.
  std::vector<std::string> warnings;  ///< What a user should hear about the guesses. They are not stored.

  std::vector<std::string> names() const;
  std::vector<std::string> names(Role role) const;
  std::size_t count(Role role) const;

  void take_labels_as_numbers() {
    binary_labels = false;
    classes.clear();
  }

  /// Reads cells as `other` does: with its missing values and classes, and its columns' delimiters and spellings.
  void take_spellings(const Schema& other);

  std::vector<Field> fields() const;
  std::vector<std::string> field_names() const;
  /// Without a weight or a tag.
  RowShape shape() const;
  /// For each key of a row, that of its field's rare and unseen ids.
  std::vector<std::uint64_t> unknown_keys() const;

  /// Throws an `InputError` if it is none that inference could have given.
  void check() const;
  void write(Writer& message) const;
  static Schema read(Reader& message);
};

/// "label", "dense", "sparse", "ignored", "multi", "time" or "weight".
std::string_view role_name(Role role);
std::optional<Role> role_from_name(std::string_view name);

/// Whether a model learns from the columns that have this role.
constexpr bool is_feature(Role role) { return role != Role::kLabel && role != Role::kWeight && role != Role::kIgnored; }

}  // namespace shoal
