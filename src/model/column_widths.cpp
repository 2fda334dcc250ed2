#include "model/column_widths.h"

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Finds the fields that a name or a position in `--column-dim` stands for.
class FieldFinder {
 public:
  explicit FieldFinder(const Schema& schema)
      : schema_(schema), names_(schema.field_names()), fields_(names_), columns_(schema.names()) {}

  std::vector<std::size_t> find(const std::string& given) const {
    if (const std::optional<std::size_t> field = fields_.find(given)) return {*field};
    const std::optional<std::size_t> column = columns_.find_name_or_position(given);
    const std::string& name = column ? schema_.columns[*column].name : given;
    if (const std::optional<std::size_t> field = fields_.find_exactly(name)) return {*field};
    // A time stands for its hour and its weekday, a vector for its elements, and a struct for its members.
    std::vector<std::size_t> parts;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].starts_with(name + ".") || feature_of(names_[i]) == name) parts.push_back(i);
    }
    if (!parts.empty()) return parts;
    if (!column) {
      throw InputError(format_message("{--column-dim}: the data has no sparse column {}.{} It has {}.", in_quotes(name),
                                      suggestion(name, names_), names_.empty() ? "none" : listed(names_)));
    }
    const Role role = schema_.columns[*column].role;
    const bool is_target = role == Role::kLabel || role == Role::kWeight;
    throw InputError(format_message("{--column-dim}: column {} is {}{}, so it has no embeddings.{}", in_quotes(name),
                                    is_target ? "the " : "", role_name(role),
                                    is_target ? Message() : format_message(" Name it with {--sparse}.")));
  }

 private:
  const Schema& schema_;
  std::vector<std::string> names_;
  NameIndex fields_;
  NameIndex columns_;
};

}  // namespace

ColumnWidths resolve_widths(const ColumnWidths& given, const Schema& schema) {
  if (given.empty()) return {};
  const FieldFinder finder(schema);
  const std::vector<Field> fields = schema.fields();
  std::map<std::string, const ColumnWidths::value_type*> by_ids;
  for (const auto& entry : given) {
    for (const std::size_t field : finder.find(entry.first)) {
      const auto& [other, width] = *by_ids.emplace(fields[field].table, &entry).first->second;
      if (width == entry.second) continue;
      throw InputError(format_message(
          "{--column-dim}: {} and {} share their embeddings, so they need one width, but have {} and {}.",
          in_quotes(other), in_quotes(entry.first), width, entry.second));
    }
  }
  ColumnWidths widths;
  for (const Field& field : fields) {
    if (const auto named = by_ids.find(field.table); named != by_ids.end()) widths[field.name] = named->second->second;
  }
  return widths;
}

std::vector<std::size_t> field_widths(const ModelOptions& options, const Schema& schema) {
  const ColumnWidths named = resolve_widths(options.column_dims, schema);
  std::vector<std::size_t> widths;
  for (const std::string& name : schema.field_names())
    widths.push_back(static_cast<std::size_t>(named.contains(name) ? named.at(name) : options.dim));
  return widths;
}

std::vector<std::size_t> table_widths(const ModelOptions& options, const Schema& schema) {
  const std::vector<std::size_t> widths = field_widths(options, schema);
  if (widths.empty()) return {static_cast<std::size_t>(options.dim)};
  const std::set<std::size_t> distinct(widths.begin(), widths.end());
  return {distinct.begin(), distinct.end()};
}

}  // namespace shoal
