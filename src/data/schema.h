#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"
#include "shoal/results.h"

namespace shoal {

struct Column {
  std::string name;
  Role role = Role::kIgnored;
};

/// The columns of the training data, in its order, and how their cells are read.
struct Schema {
  std::vector<Column> columns;
  std::vector<std::string> na;
  /// False if the data had no header, so that Shoal made the names up.
  bool named = true;
  /// False lets a label be any number, for a user's module with a loss of its own.
  bool binary_labels = true;

  std::vector<std::string> names() const;
  std::vector<std::string> names(Role role) const;
  std::size_t count(Role role) const;

  void write(Writer& message) const;
  static Schema read(Reader& message);
};

/// "label", "dense", "sparse" or "ignored".
std::string_view role_name(Role role);
std::optional<Role> role_from_name(std::string_view name);

/// Where `name` is in `names`: exactly or, failing that, in another letter case.
std::optional<std::size_t> find_name(const std::vector<std::string>& names, std::string_view name);

/// Which columns of a source the parts of an encoded row come from.
struct ColumnSources {
  std::optional<std::size_t> label;
  std::vector<std::size_t> dense;
  std::vector<std::size_t> sparse;
};

/// Finds the columns of `schema` among the columns `names` of `origin`: by name, or by position where one side has no
/// names of its own (`named`). Throws if one is absent. Ignored ones may be, and the label without `with_label`.
ColumnSources locate_columns(const Schema& schema, bool with_label, const std::vector<std::string>& names, bool named,
                             std::string_view origin);

}  // namespace shoal
