#include "data/schema.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

void add(ColumnSources& sources, Role role, std::size_t position) {
  if (role == Role::kLabel) {
    sources.label = position;
  } else {
    (role == Role::kDense ? sources.dense : sources.sparse).push_back(position);
  }
}

bool is_needed(const Column& column, bool with_label) {
  return column.role != Role::kIgnored && (with_label || column.role != Role::kLabel);
}

ColumnSources locate_by_position(const Schema& schema, bool with_label, std::size_t count, std::string_view origin) {
  const std::size_t expected = schema.columns.size();
  const bool lacks_label = count + 1 == expected && schema.count(Role::kLabel) == 1;
  if (count != expected && (with_label || !lacks_label)) {
    throw InputError(fmt::format("{}: has {}, but the training data has {}.{}", origin, counted(count, "column"),
                                 expected,
                                 lacks_label ? " If it lacks the label, it can only be used with predict."
                                             : " Without a header on both, columns are matched by position."));
  }
  ColumnSources sources;
  std::size_t next = 0;
  for (const Column& column : schema.columns) {
    if (is_needed(column, with_label)) add(sources, column.role, next);
    if (!lacks_label || column.role != Role::kLabel) ++next;
  }
  return sources;
}

}  // namespace

std::vector<std::string> Schema::names() const {
  std::vector<std::string> result;
  result.reserve(columns.size());
  for (const Column& column : columns) result.push_back(column.name);
  return result;
}

std::vector<std::string> Schema::names(Role role) const {
  std::vector<std::string> result;
  for (const Column& column : columns) {
    if (column.role == role) result.push_back(column.name);
  }
  return result;
}

std::size_t Schema::count(Role role) const {
  return static_cast<std::size_t>(
      std::count_if(columns.begin(), columns.end(), [&](const Column& column) { return column.role == role; }));
}

void Schema::write(Writer& message) const {
  message.put(named).put(binary_labels).put(columns.size()).put(na.size());
  for (const Column& column : columns) message.put_array(column.name).put(column.role);
  for (const std::string& spelling : na) message.put_array(spelling);
}

Schema Schema::read(Reader& message) {
  Schema schema{.named = message.get<bool>(), .binary_labels = message.get<bool>()};
  schema.columns.resize(message.get<std::size_t>());
  schema.na.resize(message.get<std::size_t>());
  for (Column& column : schema.columns) column = {std::string(message.text()), message.get<Role>()};
  for (std::string& spelling : schema.na) spelling = message.text();
  return schema;
}

std::string_view role_name(Role role) {
  switch (role) {
    case Role::kLabel:
      return "label";
    case Role::kDense:
      return "dense";
    case Role::kSparse:
      return "sparse";
    case Role::kIgnored:
      break;
  }
  return "ignored";
}

std::optional<Role> role_from_name(std::string_view name) {
  for (const Role role : {Role::kLabel, Role::kDense, Role::kSparse, Role::kIgnored}) {
    if (name == role_name(role)) return role;
  }
  return std::nullopt;
}

std::optional<std::size_t> find_name(const std::vector<std::string>& names, std::string_view name) {
  auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    found = std::find_if(names.begin(), names.end(),
                         [&](const std::string& other) { return equal_ignoring_case(other, name); });
  }
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

ColumnSources locate_columns(const Schema& schema, bool with_label, const std::vector<std::string>& names, bool named,
                             std::string_view origin) {
  if (!named) return locate_by_position(schema, with_label, names.size(), origin);
  ColumnSources sources;
  std::vector<std::string> absent;
  for (const Column& column : schema.columns) {
    if (!is_needed(column, with_label)) continue;
    if (const auto position = find_name(names, column.name)) {
      add(sources, column.role, *position);
    } else {
      absent.push_back(column.name);
    }
  }
  if (absent.empty()) return sources;
  const bool no_feature_found = sources.dense.empty() && sources.sparse.empty();
  if (!schema.named && no_feature_found) return locate_by_position(schema, with_label, names.size(), origin);
  throw InputError(fmt::format("{}: lacks the column{} {}. It has {}.", origin, absent.size() == 1 ? "" : "s",
                               listed(absent), listed(names)));
}

}  // namespace shoal
