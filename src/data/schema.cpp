#include "data/schema.h"

#include <algorithm>
#include <array>

#include "base/checks.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "data/names.h"
#include "data/times.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::array<std::string_view, 7> kRoleNames = {"label", "dense", "sparse", "ignored",
                                                        "multi", "time",  "weight"};

/// Users' pickles store the bytes of `Schema::write`, so every earlier layout must still be read, and any change needs
/// a new number. It lies above the lowest byte of the first word. Layout 0 has no revision, and a column ends with
/// `table`. Up to layout 1, there is one label at most, of which only the start of the message tells.
/// Layout 3 adds the columns' sides.
constexpr std::uint64_t kLayout = 3;
constexpr unsigned kLayoutShift = 8;

bool is_valid(const Label& label) {
  const std::size_t classes = label.classes.size();
  return label.task <= Task::kCustom && label.weight >= 0 &&
         (label.task == Task::kMulticlass ? classes >= 2 && classes <= Label::kMostClasses
                                          : classes == 0 || classes == 2);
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

std::vector<std::string> Schema::joined_features() const {
  std::vector<std::string> result;
  for (const Column& column : columns) {
    if (column.is_joined() && is_feature(column.role)) result.push_back(column.name);
  }
  return result;
}

bool Schema::is_for_retrieval() const { return std::ranges::any_of(columns, &Column::is_id); }

std::vector<std::size_t> Schema::dense_places(Side side) const {
  std::vector<std::size_t> places;
  std::size_t place = 0;
  for (const Column& column : columns) {
    if (column.role != Role::kDense) continue;
    if (column.side == side) places.push_back(place);
    ++place;
  }
  return places;
}

Field Schema::id_of(Side side) const {
  for (Field& field : fields()) {
    if (columns[field.column].is_id && columns[field.column].side == side) return std::move(field);
  }
  throw Error("the columns have no id of users or items.");
}

const History* Schema::history_named(const std::string& name) const {
  const auto found = std::ranges::find(histories, name, &History::name);
  return found == histories.end() ? nullptr : &*found;
}

std::string Schema::source_of_ids(const std::string& name) const {
  const History* history = history_named(name);
  return history != nullptr ? history->item : name;
}

std::size_t Schema::count(Role role) const {
  return static_cast<std::size_t>(
      std::count_if(columns.begin(), columns.end(), [&](const Column& column) { return column.role == role; }));
}

std::vector<std::string> Schema::label_names() const {
  std::vector<std::string> result(labels.size());
  std::ranges::transform(labels, result.begin(), &Label::name);
  return result;
}

Schema Schema::capped() const {
  Schema result = *this;
  for (Column& column : result.columns) column.is_capped = true;
  return result;
}

void Schema::take_spellings(const Schema& other) {
  na = other.na;
  for (std::size_t i = 0; labels.size() == other.labels.size() && i < labels.size(); ++i) {
    const Label& given = other.labels[i];
    if (given.task == Task::kMulticlass || labels[i].task == Task::kMulticlass) labels[i].task = given.task;
    labels[i].classes = given.classes;
  }
  if (revision == kFirstRevision) return;
  const NameIndex theirs(other.names());
  for (Column& column : columns) {
    const std::optional<std::size_t> same = theirs.find_exactly(column.name);
    if (!same) continue;
    column.spelling = other.columns[*same].spelling;
    column.time_format = other.columns[*same].time_format;
    column.delimiter = other.columns[*same].delimiter;
  }
}

std::vector<Scalar> Schema::scalars() const {
  std::vector<Scalar> result;
  for (std::size_t i = 0, dense = 0; i < columns.size(); ++i) {
    if (columns[i].role != Role::kDense) continue;
    if (!VectorElement::of(columns[i].name)) result.push_back({columns[i].name, dense, i});
    ++dense;
  }
  return result;
}

std::vector<Field> Schema::fields() const {
  std::vector<Field> result;
  for (std::size_t i = 0, keys = 0, lists = 0; i < columns.size(); ++i) {
    const auto add = [&](const std::string& suffix, std::size_t slots) {
      const std::string name = columns[i].name + suffix;
      result.push_back(
          {name, slots > 1 ? lists++ : keys++, slots, i, columns[i].table.empty() ? name : columns[i].table});
    };
    if (columns[i].role == Role::kSparse) add("", 1);
    if (columns[i].role == Role::kMulti) add("", columns[i].slots);
    if (columns[i].role != Role::kTime) continue;
    for (const std::string_view part : kTimeParts) add("." + std::string(part), 1);
  }
  return result;
}

std::vector<std::string> Schema::field_names() const {
  std::vector<std::string> result;
  for (Field& field : fields()) result.push_back(std::move(field.name));
  return result;
}

std::vector<Field> Schema::unused_time_parts() const {
  std::vector<Field> result;
  std::size_t part = 0;
  for (Field& field : fields()) {
    const Column& column = columns[field.column];
    if (column.role == Role::kTime && column.is_unused.at(part++ % kTimeParts.size()))
      result.push_back(std::move(field));
  }
  return result;
}

RowShape Schema::shape() const {
  return {.dense_width = count(Role::kDense),
          .key_width = count(Role::kSparse) + 2 * count(Role::kTime),
          .label_width = std::max<std::size_t>(labels.size(), 1),
          .list_width = count(Role::kMulti)};
}

std::vector<std::uint64_t> Schema::unknown_keys() const {
  std::vector<std::uint64_t> keys;
  for (const Field& field : fields()) keys.insert(keys.end(), field.slots, ColumnKeys(field.table).unknown());
  return keys;
}

void Schema::check() const {
  bool follows_step = false;
  for (const Column& column : columns) {
    const bool is_made = column.origin == Column::Origin::kStep;
    if (static_cast<std::size_t>(column.role) >= kRoleNames.size() || column.origin > Column::Origin::kHistory ||
        (is_made ? column.role != Role::kSparse : follows_step) ||
        static_cast<std::size_t>(column.spelling) >= spelling_names().size() ||
        (!column.time_format.empty() && !is_time_format(column.time_format)) ||
        (column.role == Role::kMulti && (column.slots < 2 || column.slots > Column::kMostSlots))) {
      throw InputError("column " + in_quotes(column.name) + " is not described rightly.");
    }
    follows_step = is_made;
  }
  if (!std::ranges::is_permutation(label_names(), names(Role::kLabel)) || !std::ranges::all_of(labels, is_valid) ||
      count(Role::kWeight) > 1)
    throw InputError("its label or weight is not described rightly.");
  for (const Side side : kSides) {
    const auto is_own_id = [&](const Column& each) {
      return each.is_id && each.side == side && each.role == Role::kSparse;
    };
    const auto lacks_side = [](const Column& each) {
      return is_feature(each.role) && (!each.side || each.side > Side::kItem);
    };
    if (is_for_retrieval() &&
        (std::ranges::count_if(columns, is_own_id) != 1 || std::ranges::any_of(columns, lacks_side)))
      throw InputError("the columns of its users and items are not described rightly.");
  }
  if (revision < kFirstRevision || revision > kRevision) throw InputError("it names an unknown revision of the rules.");
}

void Schema::write(Writer& message) const {
  message.put(kLayout << kLayoutShift | std::uint64_t{named}).put(revision);
  message.put_texts(na).put(columns.size());
  for (const Column& column : columns) {
    message.put_array(column.name).put(column.role).put(column.origin).put(column.slots).put(column.delimiter);
    message.put(column.may_be_unique)
        .put_array(column.table)
        .put_array(column.time_format)
        .put(column.spelling)
        .put(column.bad_cells_are_missing)
        .put(column.is_capped);
    if (column.role == Role::kTime) message.put(column.is_unused[0]).put(column.is_unused[1]);
    message.put(column.side.has_value());
    if (column.side) message.put(*column.side).put(column.is_id).put(column.is_input);
  }
  message.put(steps.size());
  for (const StepOptions& step : steps) message.put_array(step.name).put_texts(step.columns).put_array(step.argument);
  message.put(labels.size());
  for (const Label& label : labels)
    message.put_array(label.name).put(label.task).put_texts(label.classes).put(label.weight);
  message.put(histories.size());
  for (const auto& [name, item, user, time, condition, has_dates] : histories)
    message.put_array(name).put_array(item).put_array(user).put_array(time).put_array(condition).put(has_dates);
}

Schema Schema::read(Reader& message) {
  const auto first = message.get<std::uint64_t>();
  const std::uint64_t layout = first >> kLayoutShift;
  if (layout > kLayout) throw_later_format("the pickle", layout, kLayout);
  Schema schema{.named = (first & 1U) != 0};
  Label only{.task = layout < 2 && !message.flag() ? Task::kCustom : Task::kBinary};
  schema.revision = layout == 0 ? kFirstRevision : message.get<int>();
  schema.na = message.texts();
  if (layout < 2) only.classes = message.texts();
  schema.columns.resize(message.count());
  for (Column& column : schema.columns) {
    column = {std::string(message.text()), message.get<Role>(), message.get<Column::Origin>(),
              message.get<std::size_t>(),  message.get<char>(), message.flag(),
              std::string(message.text())};
    if (layout == 0) continue;
    column.time_format = message.text();
    column.spelling = message.get<Spelling>();
    column.bad_cells_are_missing = message.flag();
    if (layout >= 2) column.is_capped = message.flag();
    if (layout >= 2 && column.role == Role::kTime) column.is_unused = {message.flag(), message.flag()};
    if (layout < 3 || !message.flag()) continue;
    column.side = message.get<Side>();
    column.is_id = message.flag();
    column.is_input = message.flag();
  }
  schema.steps.resize(message.count());
  for (StepOptions& step : schema.steps)
    step = {std::string(message.text()), message.texts(), std::string(message.text())};
  if (layout < 2) {
    for (const std::string& name : schema.names(Role::kLabel)) schema.labels.emplace_back(only).name = name;
  } else {
    schema.labels.resize(message.count());
    for (Label& label : schema.labels)
      label = {std::string(message.text()), message.get<Task>(), message.texts(), message.get<float>()};
    schema.histories.resize(message.count());
    for (auto& [name, item, user, time, condition, has_dates] : schema.histories) {
      for (std::string* column : {&name, &item, &user, &time, &condition}) *column = message.text();
      has_dates = message.flag();
    }
  }
  schema.check();
  return schema;
}

std::string_view role_name(Role role) { return kRoleNames.at(static_cast<std::size_t>(role)); }

std::optional<Role> role_from_name(std::string_view name) {
  const auto* found = std::find(kRoleNames.begin(), kRoleNames.end(), name);
  return found == kRoleNames.end() ? std::nullopt : std::optional(static_cast<Role>(found - kRoleNames.begin()));
}

}  // namespace shoal
