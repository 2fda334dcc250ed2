#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/sample.h"
#include "data/schema.h"

namespace shoal {

/// The parts of one value of `--history`, which is [NAME=]ITEM:USER[=N].
struct HistoryEntry {
  static HistoryEntry parse(const std::string& text);

  /// Returns the name of the list that the history adds.
  std::string column() const { return name.value_or(item + ".history"); }

  std::string item;
  std::string user;
  std::optional<std::string> name{};
  std::optional<double> length{};
};

/// Turns `--history` into columns. It adds a list for each history to a sample and to the options, from which a schema
/// is then inferred as usual, and completes that schema.
class HistoryOptions {
 public:
  HistoryOptions(Sample sample, ColumnOptions options);

  const Sample& sample() const { return sample_; }
  const ColumnOptions& options() const { return options_; }
  Schema complete(Schema schema) const;

 private:
  /// One history that an option asks for, and whether the options spell out its length.
  struct Wanted {
    History history;
    bool has_given_length = false;
  };

  void add(const std::string& text);
  /// Returns the place in the sample of the column that `flag` names.
  std::size_t find(const std::string& name, std::string_view flag, bool may_be_joined = false) const;
  /// Finds the column that orders the rows, and leaves it out as a feature unless it has dates.
  std::string resolve_time(Schema& schema) const;

  Sample sample_;
  ColumnOptions options_;
  std::vector<Wanted> wanted_;
  std::optional<std::size_t> time_;  ///< This is the place in the sample of the first time that an option names.
  bool ignores_time_ = false;
};

}  // namespace shoal
