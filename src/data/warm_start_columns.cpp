#include "data/warm_start_columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "data/side_options.h"
#include "data/step_kinds.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Finds a column by name. A vector may be one column in one schema or sample, and a column for each element in
/// another.
std::optional<std::size_t> find_counterpart(const NameIndex& names, const std::string& name) {
  if (const std::optional<std::size_t> same = names.find(name)) return same;
  return names.find(VectorElement::of(name) ? feature_of(name) : VectorElement{name}.column());
}

/// Returns the names of the fields or of the dense columns, which are what preprocessing steps take.
std::set<std::string> inputs_of(const Schema& schema, bool are_ids) {
  const std::vector<std::string> names = are_ids ? schema.field_names() : schema.names(Role::kDense);
  return {names.begin(), names.end()};
}

/// Returns whether `given` has the argument of `stored`. A step that is given without its argument matches any.
bool repeats_argument(const StepOptions& given, const StepOptions& stored) {
  const StepSpec ours(given);
  const StepSpec theirs(stored);
  return given.argument.empty() || (ours.size == theirs.size && ours.fill == theirs.fill &&
                                    (ours.fill != StepSpec::Fill::kValue || ours.value == theirs.value));
}

/// Returns the number of elements that a vector has among `names`.
std::size_t length_of(const std::string& vector, const NameIndex& names) {
  VectorElement element{vector};
  while (names.find(element.column())) ++element.index;
  return element.index;
}

/// Merges the schema of a warm start's earlier model with the one that the options give for the new data.
class SchemaMerger {
 public:
  SchemaMerger(const Schema& earlier, const std::string& model, const Schema& inferred, const ColumnOptions& options,
               bool lists_features)
      : earlier_(earlier), model_(model), inferred_(inferred), options_(options), lists_features_(lists_features) {}

  Schema run() {
    merged_ = earlier_;
    merged_.columns.clear();
    merged_.steps.clear();
    merged_.na = inferred_.na;
    merge_columns();
    merge_tables();
    merge_labels();
    merge_histories();
    keep_steps();
    for (const StepOptions& step : inferred_.steps) add_if_new(step);
    return std::move(merged_);
  }

 private:
  [[noreturn]] void refuse(std::string_view flag, const std::string& value) const {
    throw InputError(format_message("{}: the model was not trained with {} {}, and a warm start cannot change that.",
                                    model_, Message::option("--" + std::string(flag)), value));
  }

  bool is_wanted(const Column& column) const {
    return column.has_given_role || (lists_features_ && is_feature(column.role));
  }

  /// The model's columns keep their order. A new one follows the column that it follows in the data.
  void merge_columns() {
    const NameIndex earlier_names(earlier_.names());
    std::vector<std::vector<const Column*>> new_before(earlier_.columns.size() + 1);
    std::size_t place = 0;
    for (const Column& column : inferred_.columns) {
      if (column.origin == Column::Origin::kStep) break;
      if (column.role == Role::kWeight && column.has_given_role) has_new_weight_ = true;
      if (const std::optional<std::size_t> known = find_counterpart(earlier_names, column.name)) {
        place = *known + 1;
      } else if (inferred_.named || is_wanted(column)) {
        // Without a header, a column that nobody named may be anywhere among the others, so reading must fail.
        new_before[place].push_back(&column);
      }
    }
    const NameIndex inferred_names(inferred_.names());
    for (std::size_t i = 0; i < new_before.size(); ++i) {
      for (const Column* column : new_before[i]) add(*column, column);
      if (i == earlier_.columns.size() || earlier_.columns[i].origin == Column::Origin::kStep) continue;
      const Column& stored = earlier_.columns[i];
      if (const std::optional<std::size_t> given = find_counterpart(inferred_names, stored.name)) {
        continue_column(stored, inferred_.columns[*given]);
      } else {
        drop_element(stored, earlier_names, inferred_names);
      }
    }
  }

  /// Handles an element past the end of a vector that has become shorter. Throws if the model still needs it.
  void drop_element(Column element, const NameIndex& earlier_names, const NameIndex& inferred_names) {
    const std::string vector = feature_of(element.name);
    const std::optional<std::size_t> first = inferred_names.find(VectorElement{vector}.column());
    const bool is_dropped =
        first && inferred_.columns[*first].has_given_role && !is_feature(inferred_.columns[*first].role);
    if (is_feature(element.role) && !is_dropped) {
      throw InputError(format_message(
          "{}: column {} was a vector of {} in training, but has {} now. To go on without it, use {--ignore}.", model_,
          in_quotes(vector), counted(length_of(vector, earlier_names), "number"), length_of(vector, inferred_names)));
    }
    element.role = Role::kIgnored;
    element.table.clear();
    merged_.columns.push_back(std::move(element));
  }

  void add(Column column, const Column* given) {
    if (!is_wanted(*given)) column.role = Role::kIgnored;
    if (is_feature(column.role)) added_.insert(column.name);
    column.table.clear();
    note_sharing(*given);
    merged_.columns.push_back(std::move(column));
  }

  void continue_column(Column column, const Column& given) {
    if (!is_feature(column.role) && given.role != column.role &&
        (given.has_given_role || (column.role == Role::kIgnored && is_wanted(given)))) {
      Column anew = given;
      anew.name = column.name;
      return add(std::move(anew), &given);
    }
    if (column.role == Role::kLabel && given.role != Role::kLabel) column.role = Role::kIgnored;
    if (column.role == Role::kWeight && !given.has_given_role && has_new_weight_) column.role = Role::kIgnored;
    if (is_feature(column.role) && given.has_given_role) {
      if (!is_feature(given.role)) {
        column.role = given.role;
        column.table.clear();
      } else if (given.role != column.role && (column.role != Role::kMulti || given.role != Role::kSparse)) {
        refuse(role_name(given.role), printable(column.name));
      } else if (given.role == Role::kMulti && given.has_given_argument) {
        // A kept column's size or format changes only if an option spells it out, whatever today's rows suggest.
        column.slots = given.slots;
        column.is_capped = true;
      } else if (given.role == Role::kTime && given.has_given_argument) {
        column.time_format = given.time_format;
      }
    }
    note_sharing(given);
    merged_.columns.push_back(std::move(column));
  }

  /// Notes the table that the options give to the column that is added next.
  void note_sharing(const Column& given) {
    if (given.role == Role::kSparse || given.role == Role::kMulti)
      groups_[given.table.empty() ? given.name : given.table].push_back(merged_.columns.size());
  }

  /// A new column can join the table of columns that the model has. The model's own columns cannot move to another
  /// table.
  void merge_tables() {
    for (const auto& [first, members] : groups_) {
      if (members.size() < 2) continue;
      std::set<std::string> tables;
      std::vector<std::string> names;
      for (const std::size_t member : members) {
        const Column& column = merged_.columns[member];
        names.push_back(column.name);
        if (!added_.contains(column.name)) tables.insert(column.table.empty() ? column.name : column.table);
      }
      if (tables.size() > 1) refuse("share", listed(names));
      const std::string& table = tables.empty() ? first : *tables.begin();
      for (const std::size_t member : members) {
        Column& column = merged_.columns[member];
        column.table = table == column.name ? "" : table;
      }
    }
  }

  /// A model of one label may go on with another, but its outputs keep their number and so a label its classes.
  void merge_labels() {
    const NameIndex names(merged_.names());
    merged_.labels = inferred_.labels;
    for (Label& label : merged_.labels) {
      if (const std::optional<std::size_t> column = names.find(label.name)) label.name = merged_.columns[*column].name;
    }
    const bool keeps_labels = merged_.label_names() == earlier_.label_names();
    if (!keeps_labels && (merged_.labels.size() > 1 || earlier_.labels.size() > 1))
      refuse("label", listed(merged_.label_names()));
    for (std::size_t i = 0; i < std::min(merged_.labels.size(), earlier_.labels.size()); ++i) {
      Label& label = merged_.labels[i];
      const Label& stored = earlier_.labels[i];
      label.set_task(stored.task);
      label.weight = stored.weight;
      if (!keeps_labels && stored.task != Task::kMulticlass) continue;
      if (label.given_classes.empty()) label.classes = stored.classes;
      if (!stored.classes.empty() && label.classes != stored.classes) refuse("classes", listed(options_.classes));
    }
  }

  /// The model's histories go on unless their lists are dropped. An option may repeat one, but not change it.
  void merge_histories() {
    for (History given : inferred_.histories) {
      const auto stored = std::ranges::find(earlier_.histories, given.name, &History::name);
      if (stored == earlier_.histories.end()) {
        merged_.histories.push_back(std::move(given));
        continue;
      }
      given.has_dates = stored->has_dates;
      if (given.condition.empty()) given.condition = stored->condition;
      if (given.condition != stored->condition) refuse("history-if", printable(given.condition));
      if (given != *stored)
        refuse("history", printable(fmt::format("{}:{} by the time {}", given.item, given.user, given.time)));
    }
    const NameIndex lists(merged_.names(Role::kMulti));
    std::erase_if(merged_.histories, [&](const History& history) { return !lists.find_exactly(history.name); });
  }

  /// The model's steps go on without the columns that were dropped. A cross is dropped with any of its columns.
  void keep_steps() {
    for (StepOptions step : earlier_.steps) {
      const StepSpec spec(step);
      const std::set<std::string> inputs = inputs_of(merged_, spec.takes_ids());
      const std::size_t lost =
          std::erase_if(step.columns, [&](const std::string& name) { return !inputs.contains(name); });
      if (!step.columns.empty() && (lost == 0 || spec.kind != StepKind::kCross)) add_step(merged_, std::move(step));
    }
  }

  /// A step may repeat one of the model's, change a new column, or make one. It cannot change a column that is kept.
  void add_if_new(StepOptions step) {
    const StepSpec spec(step);
    const auto refuse_for = [&](const std::vector<std::string>& columns) {
      refuse(step.name, listed(columns) + (step.argument.empty() ? "" : "=" + printable(step.argument)));
    };
    if (spec.kind == StepKind::kCross) {
      for (const StepOptions& stored : earlier_.steps) {
        if (stored.name != step.name || !std::ranges::is_permutation(stored.columns, step.columns)) continue;
        if (!repeats_argument(step, stored)) refuse_for(step.columns);
        return;
      }
      return add_step(merged_, step);
    }
    std::map<std::string, bool> is_repeated;
    for (const StepOptions& stored : earlier_.steps) {
      if (stored.name != step.name) continue;
      for (const std::string& name : stored.columns) is_repeated[name] |= repeats_argument(step, stored);
    }
    const std::set<std::string> before = inputs_of(earlier_, spec.takes_ids());
    const std::set<std::string> inputs = inputs_of(merged_, spec.takes_ids());
    std::erase_if(step.columns, [&](const std::string& name) {
      // A step for all columns of its kind also lists those that inference only guessed.
      if (!inputs.contains(name)) return true;
      const auto stored = is_repeated.find(merged_.source_of_ids(name));
      if (stored != is_repeated.end() ? !stored->second : before.contains(name) && spec.kind != StepKind::kBuckets)
        refuse_for({name});
      return stored != is_repeated.end();
    });
    if (!step.columns.empty()) add_step(merged_, step);
  }

  const Schema& earlier_;
  const std::string& model_;
  const Schema& inferred_;
  const ColumnOptions& options_;
  bool lists_features_;

  Schema merged_;
  bool has_new_weight_ = false;
  std::set<std::string> added_;
  /// This maps each table that the options describe to the places of its columns in `merged_`.
  std::map<std::string, std::vector<std::size_t>> groups_;
};

/// A retrieval model stores the columns of its items, so those must stay as they are.
void require_same_towers(const Schema& earlier, const Schema& inferred, const Schema& merged,
                         const std::string& model) {
  const ColumnChanges changes(earlier, merged);
  const auto is_on_other_side = [&](const Column& column) {
    const auto stored = std::ranges::find(earlier.columns, column.name, &Column::name);
    return column.side && is_feature(column.role) &&
           (stored == earlier.columns.end() || stored->side != column.side || stored->is_id != column.is_id);
  };
  if (!changes.added.empty() || !changes.dropped.empty() || std::ranges::any_of(inferred.columns, is_on_other_side))
    throw InputError(fmt::format("{}: a warm start cannot change the columns of a retrieval model's towers.", model));
}

}  // namespace

WarmStartColumns::WarmStartColumns(Schema earlier, std::string model, const Source& data)
    : earlier_(std::move(earlier)),
      model_(std::move(model)),
      data_(data),
      sample_(data.sample(earlier_.revision, earlier_.names())) {
  skips_bad_rows = data.skips_bad_rows;
  rereading = data.rereading;
  const NameIndex names(sample_.names);
  const auto is_in_data = [&](const Column& column) {
    return is_feature(column.role) && column.origin == Column::Origin::kFile && find_counterpart(names, column.name);
  };
  if (!sample_.named || (!earlier_.named && std::ranges::none_of(earlier_.columns, is_in_data))) name_by_position();
  add_lacking_columns();
  note_time_formats();
}

/// Gives the sample's columns the names of those that they are read as.
void WarmStartColumns::name_by_position() {
  const std::size_t count = sample_.names.size() - sample_.partitions;
  std::vector<std::string> header;
  for (const Column& column : earlier_.columns) {
    if (column.origin == Column::Origin::kFile) header.push_back(column.name);
  }
  if (header.size() > count) {
    std::ranges::transform(header, header.begin(), feature_of);
    header.erase(std::unique(header.begin(), header.end()), header.end());
  }
  std::copy_n(header.begin(), std::min(count, header.size()), sample_.names.begin());
  sample_.named = false;
}

void WarmStartColumns::add_lacking_columns() {
  const NameIndex names(sample_.names);
  for (const Column& column : earlier_.columns) {
    if (column.origin == Column::Origin::kStep || find_counterpart(names, column.name)) continue;
    // Where rows name their own columns, later ones may have it. A folder's column may be absent, too.
    if (sample_.named && !sample_.is_keyed && column.origin == Column::Origin::kFile) lacking_.push_back(column.name);
    sample_.known_roles[sample_.names.size()] = column.role;
    if (column.is_joined()) sample_.joined.insert(sample_.names.size());
    sample_.names.push_back(column.name);
    sample_.cells.emplace_back();
    ++sample_.partitions;
  }
}

/// The dates of one day may fit several formats, so inference is told which one the model has.
void WarmStartColumns::note_time_formats() {
  const NameIndex names(sample_.names);
  for (const Column& column : earlier_.columns) {
    const std::optional<std::size_t> place = names.find(column.name);
    if (!place || column.time_format.empty()) continue;
    sample_.known_time_formats[*place] = column.time_format;
    if (column.role == Role::kTime) sample_.known_roles[*place] = Role::kTime;
  }
}

ColumnOptions WarmStartColumns::with_defaults(ColumnOptions options) const {
  if (options.label.empty() && options.labels.empty()) options.labels = earlier_.label_names();
  if (options.na == ColumnOptions().na) options.na = earlier_.na;
  if (!earlier_.is_for_retrieval() || names_sides(options)) return options;
  for (const Column& column : earlier_.columns) {
    if (!column.side || column.origin != Column::Origin::kFile) continue;
    std::vector<std::string>& own = column.side == Side::kUser ? options.user : options.item;
    own.insert(column.is_id ? own.begin() : own.end(), column.name);
  }
  return options;
}

Schema WarmStartColumns::schema_for(const Schema& inferred, const ColumnOptions& options, bool lists_features) const {
  Schema schema = SchemaMerger(earlier_, model_, inferred, options, lists_features).run();
  if (earlier_.is_for_retrieval()) require_same_towers(earlier_, inferred, schema, model_);
  const NameIndex names(schema.names());
  std::vector<std::string> needed = lacking_;
  std::erase_if(needed, [&](const std::string& name) {
    const Role role = schema.columns[names.find(name).value()].role;
    return role == Role::kIgnored || role == Role::kLabel;
  });
  if (needed.empty()) return schema;
  throw InputError(
      format_message("{}: lacks the column{} {}, which {} was trained with. To go on without, use {--ignore}.",
                     sample_.origin, needed.size() == 1 ? "" : "s", listed(needed), model_));
}

ColumnChanges::ColumnChanges(const Schema& earlier, const Schema& later) {
  std::map<std::string, std::pair<std::optional<Role>, Role>> roles;
  for (const Column& column : earlier.columns) roles[column.name] = {column.role, Role::kIgnored};
  for (const Column& column : later.columns) {
    auto& [before, now] = roles[column.name];
    now = column.role;
    if (is_feature(now) && !is_feature(before.value_or(Role::kIgnored))) added.push_back(column.name);
    if (now == Role::kIgnored && !before && !column.has_given_role) left_out.push_back(column.name);
  }
  for (const Column& column : earlier.columns) {
    if (is_feature(column.role) && !is_feature(roles[column.name].second)) dropped.push_back(column.name);
  }
}

}  // namespace shoal
