#include "data/read_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "data/padding.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Names = std::vector<std::string>;

bool is_needed(const Column& column, const ReadPlan& plan) {
  return column.origin != Column::Origin::kStep &&
         (is_feature(column.role) || (column.role == Role::kLabel && plan.with_label) ||
          (column.role == Role::kWeight && plan.with_weight));
}

/// Returns the header that the training data would have had.
Names header_of(const Schema& schema, bool with_label, bool with_weight, bool joins_vectors) {
  Names names;
  for (const Column& column : schema.columns) {
    const bool is_left_out =
        (column.role == Role::kLabel && !with_label) || (column.role == Role::kWeight && !with_weight);
    if (column.origin != Column::Origin::kFile || is_left_out) continue;
    std::string name = joins_vectors ? feature_of(column.name) : column.name;
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return names;
}

Names names_by_position(const ReadPlan& plan, const Sample& source) {
  const std::size_t count = source.names.size() - source.partitions;
  bool lacks_label = false;
  for (const auto& [with_label, with_weight] : {std::pair(true, true), {false, true}, {false, false}}) {
    for (const bool joins_vectors : {false, true}) {
      Names names = header_of(plan.schema, with_label, with_weight, joins_vectors);
      if (names.size() != count) continue;
      lacks_label = !with_label && plan.with_label;
      names.insert(names.end(), source.names.begin() + static_cast<std::ptrdiff_t>(count), source.names.end());
      if (!lacks_label) return names;
    }
  }
  throw InputError(fmt::format("{}: has {}, but the training data has {}.{}", source.origin, counted(count, "column"),
                               header_of(plan.schema, true, true, false).size(),
                               lacks_label ? " If it lacks the label, it can only be used with predict."
                                           : " Without a header on both, columns are matched by position."));
}

bool has_a_feature(const Schema& schema, const NameIndex& names) {
  return std::any_of(schema.columns.begin(), schema.columns.end(), [&](const Column& column) {
    return is_feature(column.role) && column.origin == Column::Origin::kFile &&
           (names.find(column.name) || names.find(feature_of(column.name)));
  });
}

}  // namespace

IfAbsent if_absent(const Column& column, const Schema& schema) {
  if (column.is_joined() || column.origin == Column::Origin::kOptionalKey) return IfAbsent::kMissing;
  const bool orders_history = !column.is_key() && std::ranges::count(schema.histories, column.name, &History::time) > 0;
  const bool is_optional = column.origin == Column::Origin::kFolder || orders_history;
  return is_optional && is_feature(column.role) ? IfAbsent::kWarn : IfAbsent::kFail;
}

RowShape ReadPlan::shape() const {
  RowShape shape = schema.shape();
  shape.weighted = with_weight && schema.count(Role::kWeight) > 0;
  shape.tagged = tag.has_value();
  shape.grouped = !group.empty();
  shape.text_width = texts.size();
  return shape;
}

std::size_t ReadPlan::row_bytes() const { return padded_bytes(shape(), schema) + extra_bytes; }

ColumnSources::ColumnSources(const ReadPlan& plan, const Sample& source) : empty(source.names.size()) {
  const Schema& schema = plan.schema;
  NameIndex names(source.names);
  if (!source.named || (!schema.named && !has_a_feature(schema, names)))
    names = NameIndex(names_by_position(plan, source));

  std::map<std::string, std::size_t> sizes;
  for (const Column& column : schema.columns) {
    if (const auto element = VectorElement::of(column.name))
      sizes[element->vector] = std::max(sizes[element->vector], element->index + 1);
  }
  std::map<std::string, std::size_t> starts;
  std::size_t next = empty + 1;
  Names lacking;
  std::set<std::string> seen;
  const auto locate = [&](const std::string& name, IfAbsent rule = IfAbsent::kFail) {
    if (const auto position = names.find(name)) return *position;
    const std::optional<VectorElement> element = VectorElement::of(name);
    const auto list = element ? names.find(element->vector) : std::nullopt;
    if (!list || element->index >= sizes[element->vector]) {
      if (rule == IfAbsent::kWarn) absent.push_back(name);
      if (rule == IfAbsent::kFail && seen.insert(name).second) lacking.push_back(name);
      reads_empty = true;
      return empty;
    }
    if (starts.emplace(element->vector, next).second)
      next += vectors.emplace_back(Vector{element->vector, *list, sizes[element->vector]}).size;
    return starts[element->vector] + element->index;
  };

  for (const Column& column : schema.columns) {
    if (!is_needed(column, plan)) continue;
    const std::size_t position = locate(column.name, if_absent(column, schema));
    const bool takes_one = column.role == Role::kSparse || column.role == Role::kTime;
    if (takes_one && schema.revision > kFirstRevision && source.lists.contains(position)) {
      throw InputError(
          format_message("{}: column {} holds lists, but was trained with one {} in a row. Pass single values, or "
                         "train with {--multi}.",
                         source.origin, in_quotes(column.name), column.role == Role::kTime ? "time" : "id"));
    }
    if (is_feature(column.role)) {
      (column.role == Role::kDense ? dense : ids).push_back(position);
    } else if (column.role == Role::kLabel) {
      labels.resize(schema.labels.size());
      labels.at(static_cast<std::size_t>(std::ranges::find(schema.labels, column.name, &Label::name) -
                                         schema.labels.begin())) = position;
    } else {
      weight = position;
    }
  }
  if (plan.tag) tag = locate(plan.tag->column);
  if (!plan.group.empty()) group = locate(plan.group);
  for (const std::string& name : plan.texts) texts.push_back(locate(name));
  if (lacking.empty()) return;
  // While only one side of a retrieval model is read, the other side's id counts as joined.
  const auto is_lacking_id = [&](const Column& column) { return column.is_id && column.name == lacking[0]; };
  if (NameIndex(schema.joined_features()).find(lacking[0]) && std::ranges::none_of(schema.columns, is_lacking_id)) {
    throw InputError(
        fmt::format("{}: column {} is joined, but only the data's own can split, group or describe rows. Merge it into "
                    "the data for that.",
                    source.origin, in_quotes(lacking[0])));
  }
  // Among the model's own columns, one that is there does not stand for one that is not.
  Names candidates = source.names;
  if (const NameIndex own(schema.names()); own.find(lacking[0]))
    std::erase_if(candidates, [&](const std::string& name) { return own.find(name).has_value(); });
  throw InputError(fmt::format("{}: lacks the column{} {}.{} It has {}.", source.origin, lacking.size() == 1 ? "" : "s",
                               listed(lacking), suggestion(lacking[0], candidates), listed(source.names)));
}

ColumnSources::Subset ColumnSources::features_from(const std::vector<bool>& chosen) const {
  std::vector<bool> positions = chosen;
  positions.push_back(false);
  for (const Vector& vector : vectors) positions.insert(positions.end(), vector.size, chosen[vector.column]);
  const auto among = [&](const std::vector<std::size_t>& features) {
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < features.size(); ++i) {
      if (positions[features[i]]) places.push_back(i);
    }
    return places;
  };
  return {among(dense), among(ids)};
}

std::set<std::size_t> ColumnSources::columns() const {
  std::set<std::size_t> used = {weight.value_or(empty), tag.value_or(empty), group.value_or(empty)};
  used.insert(labels.begin(), labels.end());
  used.insert(texts.begin(), texts.end());
  used.insert(dense.begin(), dense.end());
  used.insert(ids.begin(), ids.end());
  for (const Vector& vector : vectors) used.insert(vector.column);
  used.erase(used.lower_bound(empty), used.end());
  return used;
}

}  // namespace shoal
