#include "data/schema_inference.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/checks.h"
#include "base/messages.h"
#include "base/utf8.h"
#include "data/history_options.h"
#include "data/later_dates.h"
#include "data/names.h"
#include "data/side_options.h"
#include "data/step_kinds.h"
#include "data/times.h"

namespace shoal {
namespace {

using Names = std::vector<std::string>;

/// A column with one of these names is taken for the label. Earlier names are preferred.
constexpr std::array kLabelNames = {"label",  "click", "clicked", "is_click", "is_clicked", "clk",  "target",
                                    "labels", "y",     "class",   "outcome",  "converted",  "liked"};

/// Splits an entry such as "genres=32" into a name and an argument, unless a column has all of it as its name.
std::pair<std::string, std::optional<std::string>> split_entry(const std::string& entry, const NameIndex& names) {
  const std::size_t equals = entry.rfind('=');
  if (equals == std::string::npos || names.find(entry)) return {entry, std::nullopt};
  return {entry.substr(0, equals), entry.substr(equals + 1)};
}

/// Returns the labels that the options name. `is_column` says whether all of `options.label` is one column's name.
Names named_labels(const ColumnOptions& options, bool is_column) {
  if (options.label.empty()) return options.labels;
  if (!options.labels.empty()) throw InputError("the column options have both label and labels. Set only one.");
  const Names names = split_list(options.label);
  return is_column || names.size() < 2 ? Names{options.label} : names;
}

std::size_t to_slots(const std::string& argument) {
  const double slots = parse_number(argument).value_or(0);
  require(slots >= 2 && slots <= Column::kMostSlots, format_message("the number of ids for {--multi}"),
          fmt::format("from 2 to {}", Column::kMostSlots), in_quotes(argument));
  return static_cast<std::size_t>(slots);
}

std::string to_time_format(std::string argument) {
  require(is_time_format(argument) && is_utf8(argument), format_message("the format for {--time}"),
          "that of a date, such as %d/%m/%Y, with the fields %Y, %y, %m, %b, %d, %a, %H, %I, %M, %S, %p, %z and %Z",
          in_quotes(argument));
  std::ranges::replace(argument, ',', ' ');
  return argument;
}

bool has_points(const Names& cells) {
  return std::ranges::any_of(cells, [](const std::string& cell) { return cell.find('.') != std::string::npos; });
}

/// Returns a sentence that tells how to choose among the formats of a column's dates.
Message how_to_name_format(const std::string& column, const Names& formats) {
  Names entries;
  for (const std::string& format : formats) entries.push_back(in_quotes(fmt::format("{}={}", column, format)));
  return format_message("Give their format with {--time} as {}.", fmt::join(entries, " or "));
}

/// Builds a schema from a sample. Each column gets the role that the options name, or else the one that its name and
/// cells suggest.
class SchemaInference {
 public:
  SchemaInference(const Sample& sample, const ColumnOptions& options, GuessLevel guesses, int revision)
      : sample_(sample), options_(options), guesses_(guesses), revision_(revision), missing_(options.na) {}

  Schema run() {
    const NameIndex stored(sample_.names);
    std::set<std::size_t> whole;
    for (const std::string& entry : options_.multi)
      whole.insert(stored.find_name_or_position(split_entry(entry, stored).first).value_or(kNone));
    for (const std::string& name : options_.sparse) {
      const std::optional<std::size_t> column = stored.find(name);
      if (column && !sample_.lists.contains(*column)) whole.insert(*column);
    }
    list_columns(whole);
    names_ = schema_.names();
    index_.emplace(names_);
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].find('.') != std::string::npos) dotted_.emplace(names_[i], i);
    }
    take_options(stored);
    guesses_label_ = schema_.labels.empty();
    if (const auto label = guesses_label_ ? guess_label() : std::nullopt) {
      if (names_sides(options_)) {
        warn_of_label(names_[*label]);
      } else {
        roles_[*label] = Role::kLabel;
        schema_.labels.push_back({names_[*label]});
      }
    }
    for (std::size_t i = 0; i < names_.size(); ++i) resolve_role(i);
    give_classes(schema_.labels, options_.classes);
    for (const Names& group : options_.share) share(group);
    for (const StepOptions& step : options_.preprocess) add_step(schema_, step);
    for (const StepOptions& step : schema_.steps) {
      for (const std::string& name : step.columns) {
        if (const auto column = index_->find(name)) schema_.columns[*column].may_be_unique = false;
      }
    }
    return std::move(schema_);
  }

 private:
  static constexpr std::size_t kNone = SIZE_MAX;

  ColumnSample sample_of(std::size_t stored) const {
    const auto known = sample_.known_roles.find(stored);
    return {sample_.names[stored],
            sample_.cells[stored],
            missing_,
            known == sample_.known_roles.end() ? std::nullopt : std::optional(known->second),
            sample_.lists.contains(stored),
            revision_,
            &sample_.as_written(stored)};
  }

  /// Lists the schema's columns. A vector becomes a column for each element, unless it must stay `whole`.
  void list_columns(const std::set<std::size_t>& whole) {
    schema_ = {.na = options_.na, .named = sample_.named, .revision = revision_};
    const NameIndex ignored(options_.ignore);
    for (std::size_t i = 0; i < sample_.names.size(); ++i) {
      const Column::Origin origin = sample_.joined.contains(i)                       ? Column::Origin::kJoin
                                    : i >= sample_.names.size() - sample_.partitions ? Column::Origin::kFolder
                                                                                     : Column::Origin::kFile;
      std::optional<std::size_t> size = whole.contains(i) ? std::nullopt : guess_vector(sample_of(i), guesses_);
      // Where there is no room for a vector, whole numbers are taken for ids, and an ignored one needs no elements.
      const std::size_t others = schema_.columns.size() + sample_.names.size() - i - 1;
      if (size && others + *size > kMostColumns && (ignored.find(sample_.names[i]) || !has_points(sample_.cells[i])))
        size.reset();
      if (schema_.columns.size() + size.value_or(1) > kMostColumns) {
        throw InputError(
            format_message("{}: with the elements of {}, there are over {}. Name it with {--multi} if those are ids, "
                           "or with {--ignore}.",
                           sample_.origin, in_quotes(sample_.names[i]), counted(kMostColumns, "column")));
      }
      for (VectorElement element{sample_.names[i]}; element.index < size.value_or(1); ++element.index) {
        schema_.columns.push_back({.name = size ? element.column() : sample_.names[i], .origin = origin});
        stored_.push_back(size ? kNone : i);
      }
    }
  }

  /// Returns the column that a name or a position stands for, or the elements of a vector, or the fields of a struct.
  std::vector<std::size_t> find(const std::string& name) const {
    if (const std::optional<std::size_t> column = index_->find_name_or_position(name)) return {*column};
    std::vector<std::size_t> columns;
    for (VectorElement element{name}; index_->find(element.column()); ++element.index)
      columns.push_back(*index_->find(element.column()));
    const auto elements = std::ssize(columns);
    for (auto field = dotted_.lower_bound(name + "."); field != dotted_.end() && field->first.starts_with(name + ".");
         ++field)
      columns.push_back(field->second);
    std::sort(columns.begin() + elements, columns.end());
    return columns;
  }

  std::vector<std::size_t> assign(std::string_view flag, const std::string& name, Role role) {
    std::vector<std::size_t> columns = find(name);
    if (columns.empty()) {
      throw InputError(format_message("{}: {} has no column {}.{} Its columns are {}.", Message::option(flag),
                                      sample_.origin, in_quotes(name), suggestion(name, names_), listed(names_)));
    }
    if (columns.size() > 1 && (role == Role::kLabel || role == Role::kWeight))
      throw InputError(format_message("{}: {} is several columns.", Message::option(flag), in_quotes(name)));
    if (schema_.columns[columns[0]].is_joined() && (role == Role::kLabel || role == Role::kWeight))
      throw InputError(format_message("{}: column {} is joined, but must be the data's own.", Message::option(flag),
                                      in_quotes(name)));
    for (const std::size_t column : columns) {
      const auto [entry, added] = roles_.emplace(column, role);
      if (added || entry->second == role || (entry->second == Role::kMulti && role == Role::kSparse)) continue;
      throw InputError(format_message("{}: column {} cannot be both {} and {}.", Message::option(flag), in_quotes(name),
                                      role_name(entry->second), role_name(role)));
    }
    return columns;
  }

  void take_labels() {
    for (const std::string& name : named_labels(options_, !find(options_.label).empty())) {
      const std::string& column = names_[assign("--label", name, Role::kLabel)[0]];
      if (std::ranges::count(schema_.labels, column, &Label::name) > 0)
        throw InputError(format_message("{--label}: column {} is named twice.", in_quotes(column)));
      schema_.labels.push_back({column});
    }
  }

  void take_options(const NameIndex& stored) {
    take_labels();
    if (!options_.weight.empty()) assign("--weight", options_.weight, Role::kWeight);
    for (const std::string& entry : options_.multi) {
      const auto [name, argument] = split_entry(entry, stored);
      const std::size_t slots = argument ? to_slots(*argument) : 0;
      for (const std::size_t column : assign("--multi", name, Role::kMulti)) {
        slots_[column] = std::max(slots_[column], slots);
        if (argument) schema_.columns[column].has_given_argument = true;
      }
    }
    for (const std::string& name : options_.dense) assign("--dense", name, Role::kDense);
    for (const std::string& name : options_.sparse) assign("--sparse", name, Role::kSparse);
    for (const std::string& entry : options_.time) {
      const auto [name, argument] = split_entry(entry, stored);
      for (const std::size_t column : assign("--time", name, Role::kTime)) {
        if (!argument) continue;
        schema_.columns[column].time_format = to_time_format(*argument);
        schema_.columns[column].has_given_argument = true;
      }
    }
    for (const std::string& name : options_.ignore) assign("--ignore", name, Role::kIgnored);
    for (const Names& group : options_.share) {
      for (const std::string& name : group) {
        for (const std::size_t column : find(name)) wanted_.emplace(column, Role::kSparse);
      }
    }
    for (const StepOptions& step : options_.preprocess) {
      for (const std::string& name : step.columns) {
        for (const std::size_t column : find(name))
          wanted_.emplace(column, StepSpec(step).takes_ids() ? Role::kSparse : Role::kDense);
      }
    }
  }

  bool could_be_labels(std::size_t column) const {
    if (stored_[column] == kNone || is_numbered(names_[column], 'I') || is_numbered(names_[column], 'C')) return false;
    const Names& cells = sample_.cells[stored_[column]];
    const auto binary = std::count_if(cells.begin(), cells.end(),
                                      [](const std::string& cell) { return parse_label(cell).has_value(); });
    return static_cast<std::size_t>(binary) * 10 >= cells.size() * 9;
  }

  std::optional<std::size_t> guess_label() const {
    const auto is_free = [&](std::size_t column) {
      return !roles_.contains(column) && !schema_.columns[column].is_joined();
    };
    for (std::size_t column = 0; column < names_.size(); ++column) {
      if (stored_[column] != kNone && sample_of(stored_[column]).known_role == Role::kLabel && is_free(column))
        return column;
    }
    for (const char* name : kLabelNames) {
      const std::optional<std::size_t> column = index_->find(name);
      if (column && is_free(*column)) return column;
    }
    if (sample_.named) return std::nullopt;
    for (const std::size_t column : {std::size_t{0}, names_.size() - sample_.partitions - 1}) {
      if (is_free(column) && could_be_labels(column)) return column;
    }
    return std::nullopt;
  }

  void warn_of_label(const std::string& name) {
    if (!sample_.named || NameIndex(options_.user).find(name) || NameIndex(options_.item).find(name)) return;
    schema_.warnings.push_back(
        format_message("column {} is named like a label, but retrieval takes every row for a choice. To count only the "
                       "rows in which it is 1, name it with {--weight}.",
                       in_quotes(name)));
  }

  /// Returns whether a column carries no information, or is a folder's name that is not to be guessed at.
  bool is_unused(const Column& column, std::size_t stored) const {
    if (guesses_ != GuessLevel::kPlain) return sample_.is_by_product(stored);
    return sample_.has_row_numbers(stored) || column.origin == Column::Origin::kFolder;
  }

  Role guess(std::size_t i) const {
    const auto wanted = wanted_.find(i);
    if (stored_[i] == kNone) return wanted != wanted_.end() ? wanted->second : Role::kDense;
    const Role role = guess_role(sample_of(stored_[i]), guesses_);
    if (wanted != wanted_.end()) return role == Role::kMulti && wanted->second == Role::kSparse ? role : wanted->second;
    if (role == Role::kLabel || is_unused(schema_.columns[i], stored_[i])) return Role::kIgnored;
    const bool has_weight = !options_.weight.empty() || (role == Role::kWeight && schema_.count(Role::kWeight) > 0);
    return role == Role::kWeight && (has_weight || schema_.columns[i].is_joined()) ? Role::kDense : role;
  }

  /// Data with several labels often has more outcomes than a run predicts, and they would give its labels away.
  bool seems_another_label(std::size_t i) const {
    return schema_.labels.size() > 1 && guesses_ == GuessLevel::kFull && !roles_.contains(i) && !wanted_.contains(i) &&
           !schema_.columns[i].is_joined() && std::ranges::count(kLabelNames, lower(names_[i])) > 0;
  }

  void resolve_role(std::size_t i) {
    Column& column = schema_.columns[i];
    column.role = roles_.contains(i) ? roles_[i] : guess(i);
    if (is_feature(column.role) && seems_another_label(i)) {
      column.role = Role::kIgnored;
      schema_.warnings.push_back(format_message(
          "column {} is named like a label, so it is left out. To learn from it, name it with {--dense} or {--sparse}.",
          in_quotes(column.name)));
    }
    const Names none;
    const ColumnSample sample = stored_[i] != kNone ? sample_of(stored_[i]) : ColumnSample{column.name, none, missing_};
    if (column.role == Role::kSparse && (sample.is_list || sample.known_role == Role::kMulti))
      column.role = Role::kMulti;
    if (column.role == Role::kMulti) {
      infer_list_layout(sample, column);
      if (slots_[i] > 0) column.slots = slots_[i];
      column.is_capped = slots_[i] > 0 || revision_ < kRaggedRevision;
    }
    if (column.role == Role::kLabel)
      std::ranges::find(schema_.labels, column.name, &Label::name)->classes = guess_classes(sample);
    if (revision_ > kFirstRevision && column.role == Role::kSparse)
      column.spelling = guess_spelling(sample.cells, missing_);
    if (revision_ > kFirstRevision && column.role == Role::kMulti)
      column.spelling =
          guess_spelling(sample.originals != nullptr ? *sample.originals : sample.cells, missing_, column.delimiter);
    const bool is_guessed_label = column.role == Role::kLabel && guesses_label_;
    column.has_given_role = !is_guessed_label && (roles_.contains(i) || wanted_.contains(i));
    column.rounds_to_one_value = column.role == Role::kDense && rounds_to_one_value(sample);
    // Rows may be split by the dates of a column that is no time.
    if (column.role == Role::kTime || column.role == Role::kSparse || column.role == Role::kIgnored) {
      const auto known = sample_.known_time_formats.find(stored_[i]);
      if (known != sample_.known_time_formats.end() && !column.has_given_argument) column.time_format = known->second;
      resolve_time_format(sample, column);
    }
    if (column.role == Role::kTime) column.is_unused.fill(looks_like_short_period(sample, column.time_format));
    if (column.role == Role::kMulti && has_shortened_lists(sample)) {
      schema_.warnings.emplace_back(fmt::format(
          R"(column {} has lists that NumPy has shortened with "...", so ids are lost. Save them as lists, not arrays.)",
          in_quotes(column.name)));
    }
    column.may_be_unique =
        guesses_ == GuessLevel::kFull && column.role == Role::kSparse && !roles_.contains(i) && looks_unique(sample);
  }

  void resolve_time_format(const ColumnSample& sample, Column& column) {
    if (!column.time_format.empty() || revision_ == kFirstRevision) return;
    const bool is_named_time = column.role == Role::kTime && column.has_given_role;
    const Names formats = guess_time_formats(sample, is_named_time);
    if (formats.size() == 1) {
      column.time_format = formats[0];
      return;
    }
    if (is_named_time && formats.size() > 1) {
      throw InputError(format_message("{--time}: {}: the day and the month cannot be told apart in column {}. {}",
                                      sample_.origin, in_quotes(column.name),
                                      how_to_name_format(column.name, formats)));
    }
    if (guesses_ == GuessLevel::kPlain || column.role != Role::kSparse || column.has_given_role) return;
    if (formats.empty() && !look_like_dates(sample)) return;
    if (formats.empty()) {
      schema_.warnings.push_back(format_message(
          "column {} seems to have dates, but in no one format that Shoal knows, so each is an id, not a time. Give "
          "their format with {--time}, as in {}.",
          in_quotes(column.name), in_quotes(column.name + "=%H:%M %d/%m/%Y")));
      return;
    }
    const bool have_year_last = formats.back().find_first_of("Yy") > 1;
    schema_.warnings.push_back(
        format_message("column {} has dates {}, so each is an id, not a time. {}", in_quotes(column.name),
                       have_year_last ? "that do not start with the year, and whose day and month cannot be told apart"
                                      : "whose day, month and year cannot be told apart",
                       how_to_name_format(column.name, formats)));
  }

  void share(const Names& group) {
    require(group.size() >= 2, "--share", "two columns or more", group.size());
    std::string table;
    std::vector<Column*> members;
    for (const std::string& name : group) {
      Column& column = schema_.columns[assign("--share", name, Role::kSparse)[0]];
      if (!sharing_.insert(column.name).second)
        throw InputError(format_message("{--share}: column {} is named twice.", in_quotes(name)));
      column.may_be_unique = false;
      column.table = table;
      if (table.empty()) table = column.name;
      members.push_back(&column);
    }
    // An id must have one key in all of them.
    if (std::ranges::adjacent_find(members, std::not_equal_to(), &Column::spelling) == members.end()) return;
    for (Column* column : members) column->spelling = Spelling::kAsWritten;
  }

  const Sample& sample_;
  const ColumnOptions& options_;
  GuessLevel guesses_;
  int revision_;
  MissingValues missing_;

  Schema schema_;
  bool guesses_label_ = false;
  Names names_;
  std::optional<NameIndex> index_;
  std::multimap<std::string, std::size_t> dotted_;  ///< These columns, by name, may be fields of a struct.
  /// Each column has its place in the sample here, or `kNone` if it is a vector's element.
  std::vector<std::size_t> stored_;
  std::map<std::size_t, Role> roles_;   ///< The options name these roles.
  std::map<std::size_t, Role> wanted_;  ///< The first step that takes a column asks for this role.
  std::map<std::size_t, std::size_t> slots_;
  std::set<std::string> sharing_;
};

Schema infer_with_histories(const Sample& sample, const ColumnOptions& options, GuessLevel guesses, int revision) {
  if (options.history.empty() && options.history_if.empty())
    return SchemaInference(sample, options, guesses, revision).run();
  const HistoryOptions histories(sample, options);
  return histories.complete(SchemaInference(histories.sample(), histories.options(), guesses, revision).run());
}

}  // namespace

Sample sample_for(const Source& source, const ColumnOptions& options, int revision) {
  const auto labels_or_ids = [&](bool is_column) {
    return options.user.empty() || options.item.empty() ? named_labels(options, is_column)
                                                        : Names{options.user[0], options.item[0]};
  };
  const Names whole = labels_or_ids(true);
  Sample sample = source.sample(revision, whole.empty() ? Names{"label"} : whole);
  const Names labels = labels_or_ids(NameIndex(sample.names).find(options.label).has_value());
  if (labels != whole) sample = source.sample(revision, labels);
  if (revision > kFirstRevision) add_later_dates(source, options, sample);
  return sample;
}

Schema infer_schema(const Sample& sample, const ColumnOptions& options, GuessLevel guesses, int revision) {
  if (!names_sides(options)) return infer_with_histories(sample, options, guesses, revision);
  const SideOptions sides(sample, options);
  return sides.complete(infer_with_histories(sample, sides.options(), guesses, revision));
}

Schema infer_schema(const Source& source, const ColumnOptions& options, GuessLevel guesses, int revision) {
  return infer_schema(sample_for(source, options, revision), options, guesses, revision);
}

void check_trainable(const Schema& schema, std::string_view origin) {
  if (schema.count(Role::kLabel) == 0 && !schema.is_for_retrieval()) {
    throw InputError(
        format_message("{}: cannot tell which column is the label. Name it with {--label}. The columns are {}.", origin,
                       listed(schema.names())));
  }
  if (schema.count(Role::kDense) + schema.fields().size() == 0) {
    throw InputError(fmt::format("{}: there is no column to learn from besides the label.", origin));
  }
}

}  // namespace shoal
