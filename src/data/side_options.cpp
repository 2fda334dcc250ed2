#include "data/side_options.h"

#include <algorithm>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "data/step_kinds.h"
#include "shoal/error.h"

namespace shoal {
namespace {

Message flag_of(Side side) { return Message::option(side == Side::kUser ? "--user" : "--item"); }

const std::vector<std::string>& columns_of(Side side, const ColumnOptions& options) {
  return side == Side::kUser ? options.user : options.item;
}

}  // namespace

SideOptions::SideOptions(const Sample& sample, ColumnOptions options)
    : sample_(sample), options_(std::move(options)), steps_(std::exchange(options_.preprocess, {})) {
  if (!options_.label.empty() || !options_.labels.empty()) {
    throw InputError(format_message(
        "retrieval takes every row for a choice, so it has no {--label}. To count rows by a column, use {--weight}."));
  }
  const NameIndex names(sample.names);
  for (const Side side : kSides) {
    if (columns_of(side, options_).empty())
      throw InputError(format_message("retrieval needs both {--user} and {--item}, each with its id first."));
    const std::string& name = columns_of(side, options_)[0];
    const std::optional<std::size_t> id = names.find_name_or_position(name);
    if (!id || sample.joined.contains(*id)) {
      throw InputError(format_message("{}: {} has no column {}.{} Its columns are {}.", flag_of(side), sample.origin,
                                      in_quotes(name), suggestion(name, sample.names), listed(sample.names)));
    }
    const auto is_id = [&](const std::string& each) { return names.find_name_or_position(each) == id; };
    is_id_ignored_.at(static_cast<std::size_t>(side)) = std::erase_if(options_.ignore, is_id) > 0;
    options_.sparse.push_back(sample.names[*id]);
  }
  // A step still decides the role of a column that it names.
  for (const StepOptions& step : steps_) {
    if (!step.columns.empty()) options_.preprocess.push_back(step);
  }
}

void SideOptions::assign_named(Side side, Schema& schema) const {
  const std::vector<std::string> all = schema.names();
  const NameIndex names(all);
  const std::vector<std::string>& given = columns_of(side, options_);
  for (const std::string& name : given) {
    const std::optional<std::size_t> place = names.find_name_or_position(name);
    bool is_found = false;
    for (std::size_t i = 0; i < all.size(); ++i) {
      // A vector's name stands for its elements, and a struct's for its fields.
      if (place ? i != *place : feature_of(all[i]) != name && !all[i].starts_with(name + ".")) continue;
      Column& column = schema.columns[i];
      if (column.side.value_or(side) != side || column.role == Role::kWeight) {
        throw InputError(format_message("{}: column {} is {} already.", flag_of(side), in_quotes(name),
                                        column.side ? "the user's" : "the weight"));
      }
      column.side = side;
      column.is_id |= &name == given.data();
      column.may_be_unique = false;
      is_found = true;
      if (column.is_id && column.role != Role::kSparse)
        throw InputError(format_message("{}: column {} must have one id in a row.", flag_of(side), in_quotes(name)));
      if (column.is_id) column.is_input = !is_id_ignored_.at(static_cast<std::size_t>(side));
    }
    if (is_found) continue;
    throw InputError(format_message("{}: {} has no column {}.{} Its columns are {}.", flag_of(side), sample_.origin,
                                    in_quotes(name), suggestion(name, all), listed(all)));
  }
}

void SideOptions::add_steps(Schema& schema) const {
  for (const StepOptions& given : steps_) {
    const std::size_t before = schema.columns.size();
    const std::size_t steps = schema.steps.size();
    add_step(schema, given);
    if (schema.steps.size() == steps) continue;
    const StepOptions& step = schema.steps.back();
    const bool is_cross = StepSpec(step).kind == StepKind::kCross;
    const std::vector<Field> fields = schema.fields();
    for (std::size_t i = 0; i < step.columns.size(); ++i) {
      const auto field = std::ranges::find(fields, step.columns[i], &Field::name);
      const Column& input = field != fields.end() ? schema.columns[field->column]
                                                  : *std::ranges::find(schema.columns, step.columns[i], &Column::name);
      if (input.is_id && !is_cross) {
        throw InputError(format_message("{} cannot change column {}, by which retrieval tells its ids apart.",
                                        Message::option("--" + step.name), in_quotes(input.name)));
      }
      if (before == schema.columns.size()) continue;
      Column& made = schema.columns.at(before + (is_cross ? 0 : i));
      if (made.side && made.side != input.side)
        throw InputError(format_message("{--cross}: in retrieval, its columns must all be the user's or the item's."));
      made.side = input.side;
    }
  }
}

Schema SideOptions::complete(Schema schema) const {
  // The steps take their columns anew, once these have their final roles.
  schema.steps.clear();
  std::erase_if(schema.columns, [](const Column& column) { return column.origin == Column::Origin::kStep; });
  for (const Side side : kSides) assign_named(side, schema);
  for (Column& column : schema.columns) {
    if (column.side || !is_feature(column.role)) continue;
    const auto key = sample_.join_keys.find(feature_of(column.name));
    const bool is_joined = key != sample_.join_keys.end();
    if (is_joined) column.side = std::ranges::find(schema.columns, key->second, &Column::name)->side;
    if (column.origin == Column::Origin::kHistory) column.side = Side::kUser;
    if (column.side) continue;
    // A time may be named only to order or to split the rows.
    if (is_joined || (column.has_given_role && column.role != Role::kTime)) {
      throw InputError(format_message("column {} is in neither tower. Name it with {--user} or {--item}.",
                                      in_quotes(is_joined ? key->second : column.name)));
    }
    column.role = Role::kIgnored;
  }
  add_steps(schema);
  for (const Side side : kSides) {
    const auto is_input = [&](const Column& each) {
      return each.side == side && is_feature(each.role) && each.is_input;
    };
    if (std::ranges::none_of(schema.columns, is_input))
      throw InputError(format_message("{--ignore} leaves the tower of {} no column to learn from.", flag_of(side)));
  }
  return schema;
}

}  // namespace shoal
