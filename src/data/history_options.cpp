#include "data/history_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/checks.h"
#include "data/cells.h"
#include "data/names.h"
#include "data/step_kinds.h"
#include "data/times.h"

namespace shoal {
namespace {

constexpr std::size_t kUsualHistoryLength = 50;

bool names_column(const std::vector<std::string>& names, const std::string& column) {
  return NameIndex(names).find(column).has_value();
}

Column& column_named(Schema& schema, const std::string& name) {
  const auto found = std::ranges::find(schema.columns, name, &Column::name);
  if (found != schema.columns.end()) return *found;
  throw InputError(format_message("{--history}: {} is a vector, not one value in a row.", in_quotes(name)));
}

const std::string& table_of(const Column& column) { return column.table.empty() ? column.name : column.table; }

/// Returns whether most cells are dates, and not plain numbers that only give an order.
bool are_dates(const std::vector<std::string>& cells, const std::string& format) {
  const auto is_date = [&](const std::string& cell) { return parse_time(cell, format).has_value(); };
  return 2 * std::ranges::count_if(cells, is_date) > std::ssize(cells);
}

/// Returns whether times are to be compared as dates. Numbers are so only if each is a count of seconds or the like.
bool are_ordered_as_dates(const std::vector<std::string>& cells, const std::string& format) {
  bool has_date = false;
  bool has_plain_number = false;
  for (const std::string& cell : cells) {
    const bool is_date = parse_time(cell, format).has_value();
    const bool is_number = std::isfinite(parse_number(cell).value_or(NAN));
    if (is_date && !is_number) return true;
    has_date |= is_date;
    has_plain_number |= is_number && !is_date;
  }
  return has_date && !has_plain_number;
}

}  // namespace

HistoryOptions::HistoryOptions(Sample sample, ColumnOptions options)
    : sample_(std::move(sample)), options_(std::move(options)) {
  if (options_.history.empty()) throw InputError(format_message("{--history-if} needs {--history}."));
  const NameIndex names(sample_.names);
  for (const std::string& entry : options_.time) {
    time_ = names.find_name_or_position(names.find(entry) ? entry : entry.substr(0, entry.rfind('=')));
    if (time_ && !sample_.joined.contains(*time_)) break;
    time_.reset();
  }
  const auto is_time = [&](const std::string& name) { return time_ && names.find_name_or_position(name) == time_; };
  ignores_time_ = std::erase_if(options_.ignore, is_time) > 0;
  for (const std::string& entry : options_.history) add(entry);
}

std::size_t HistoryOptions::find(const std::string& name, std::string_view flag, bool may_be_joined) const {
  const std::optional<std::size_t> column = NameIndex(sample_.names).find_name_or_position(name);
  if (!column) {
    throw InputError(format_message("{}: {} has no column {}.{} Its columns are {}.", Message::option(flag),
                                    sample_.origin, in_quotes(name), suggestion(name, sample_.names),
                                    listed(sample_.names)));
  }
  if (may_be_joined || !sample_.joined.contains(*column)) return *column;
  throw InputError(
      format_message("{}: column {} is joined, but must be the data's own.", Message::option(flag), in_quotes(name)));
}

HistoryEntry HistoryEntry::parse(const std::string& text) {
  const std::vector<std::string> sides = split_list(text, ':');
  const std::vector<std::string> left = split_list(sides.size() == 2 ? sides[0] : "", '=');
  const std::vector<std::string> right = split_list(sides.size() == 2 ? sides[1] : "", '=');
  require(!left.empty() && left.size() <= 2 && !right.empty() && right.size() <= 2, "--history",
          "ITEM:USER, perhaps with =N after it or NAME= before it", in_quotes(text));
  HistoryEntry entry{.item = left.back(), .user = right[0]};
  if (left.size() == 2) entry.name = left[0];
  if (right.size() == 1) return entry;
  const double length = parse_number(right[1]).value_or(0);
  require(length >= 2 && length <= Column::kMostSlots && length == std::floor(length),
          format_message("the number of items for {--history}"), fmt::format("from 2 to {}", Column::kMostSlots),
          in_quotes(right[1]));
  entry.length = length;
  return entry;
}

void HistoryOptions::add(const std::string& text) {
  HistoryEntry entry = HistoryEntry::parse(text);
  const std::size_t user = find(entry.user, "--history");
  entry.item = sample_.names[find(entry.item, "--history", true)];
  const double length = entry.length.value_or(kUsualHistoryLength);
  History history{.item = entry.item, .user = sample_.names[user]};
  history.name = entry.column();
  if (!options_.history_if.empty()) history.condition = sample_.names[find(options_.history_if, "--history-if")];
  if (history.item == history.user)
    throw InputError(format_message("{--history}: {} cannot be both the item and the user.", in_quotes(history.item)));

  // The sample of a warm start already has the model's histories, without cells.
  const std::optional<std::size_t> same = NameIndex(sample_.names).find(history.name);
  const auto has_name = [&](const Wanted& other) { return equal_ignoring_case(other.history.name, history.name); };
  if ((same && (!sample_.joined.contains(*same) || !sample_.cells[*same].empty())) ||
      std::ranges::any_of(wanted_, has_name)) {
    throw InputError(
        format_message("{--history}: there is a column {} already. Give the history another name, as in {}.",
                       in_quotes(history.name), in_quotes(fmt::format("recent={}:{}", history.item, history.user))));
  }
  history.name = sample_.names[same ? *same : sample_.add_joined(history.name)];
  if (names_column(options_.ignore, history.name)) return;

  bool has_length = false;
  for (const std::string& list : options_.multi) {
    const std::size_t equals = list.rfind('=');
    if (equals == std::string::npos || !equal_ignoring_case(list.substr(0, equals), history.name)) continue;
    has_length = true;
    if (!entry.length || parse_number(list.substr(equals + 1)) == length) continue;
    throw InputError(
        format_message("{--history} gives {} a length of {}, but {--multi} or its feature definition gives it {}. Give "
                       "only one, or the same.",
                       in_quotes(history.name), length, printable(list.substr(equals + 1))));
  }
  if (!has_length) options_.multi.push_back(fmt::format("{}={}", history.name, length));
  if (names_column(options_.ignore, history.item)) {
    throw InputError(format_message("{--history}: column {} cannot be ignored, because its history shares its table.",
                                    in_quotes(history.item)));
  }
  options_.sparse.push_back(history.item);
  sample_.known_roles[user] = Role::kSparse;
  wanted_.push_back({std::move(history), has_length || entry.length.has_value()});
}

std::string HistoryOptions::resolve_time(Schema& schema) const {
  if (time_) {
    Column& column = column_named(schema, sample_.names[*time_]);
    if (ignores_time_ || !are_dates(sample_.cells[*time_], column.time_format)) column.role = Role::kIgnored;
    return column.name;
  }
  std::vector<std::string> times;
  for (const Column& column : schema.columns) {
    if (column.role == Role::kTime && !column.is_joined()) times.push_back(column.name);
  }
  if (times.size() == 1) return times[0];
  throw InputError(
      format_message("{--history} needs {--time}, to name the column of {} that orders the rows.", sample_.origin));
}

Schema HistoryOptions::complete(Schema schema) const {
  const std::string time = resolve_time(schema);
  const bool has_dates = are_ordered_as_dates(sample_.cells[NameIndex(sample_.names).find(time).value()],
                                              column_named(schema, time).time_format);
  for (const auto& [history, has_given_length] : wanted_) {
    const Column& item = column_named(schema, history.item);
    if (item.role != Role::kSparse)
      throw InputError(format_message("{--history}: column {} must have one id in a row.", in_quotes(item.name)));
    Column& list = column_named(schema, history.name);
    list.origin = Column::Origin::kHistory;
    // The list takes along any columns that it shares a table with.
    const std::string from = table_of(list);
    const std::string to = table_of(item);
    for (Column& column : schema.columns) {
      if (table_of(column) == from) column.table = column.name == to ? "" : to;
    }
    list.spelling = item.spelling;
    list.has_given_argument = has_given_length;
    schema.histories.push_back({history.name, history.item, history.user, time, history.condition, has_dates});
    if (history.condition.empty()) continue;
    // The condition is an outcome of the row itself, so it would give the label away.
    Column& condition = column_named(schema, history.condition);
    if (is_feature(condition.role) && !condition.has_given_role) condition.role = Role::kIgnored;
  }
  // The steps take their columns anew, now that these have their final roles and their histories.
  schema.steps.clear();
  std::erase_if(schema.columns, [](const Column& column) { return column.origin == Column::Origin::kStep; });
  for (const StepOptions& step : options_.preprocess) add_step(schema, step);
  return schema;
}

}  // namespace shoal
