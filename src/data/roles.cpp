#include "data/roles.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/checks.h"
#include "data/names.h"
#include "data/step_kinds.h"

namespace shoal {
namespace {

using Names = std::vector<std::string>;

/// In order of preference.
constexpr std::array kLabelNames = {"label",  "click", "clicked", "is_click", "is_clicked", "clk",  "target",
                                    "labels", "y",     "class",   "outcome",  "converted",  "liked"};

/// "genres=32" is the name and the number, unless a column has all that as its name.
std::pair<std::string, std::size_t> split_slots(const std::string& entry, const NameIndex& names) {
  const std::size_t equals = entry.rfind('=');
  if (equals == std::string::npos || names.find(entry)) return {entry, 0};
  const double slots = parse_number(entry.substr(equals + 1)).value_or(0);
  require(slots >= 2 && slots <= Column::kMostSlots, "the number of ids for --multi",
          fmt::format("from 2 to {}", Column::kMostSlots), in_quotes(entry.substr(equals + 1)));
  return {entry.substr(0, equals), static_cast<std::size_t>(slots)};
}

class Inference {
 public:
  Inference(const Sample& sample, const ColumnOptions& options, Guesses guesses)
      : sample_(sample), options_(options), guesses_(guesses), missing_(options.na) {}

  Schema run() {
    const NameIndex stored(sample_.names);
    std::set<std::size_t> whole;
    for (const std::string& entry : options_.multi)
      whole.insert(position_of(split_slots(entry, stored).first, stored, sample_.names));
    for (const std::string& name : options_.sparse) {
      const std::optional<std::size_t> column = stored.find(name);
      if (column && !sample_.lists.contains(*column)) whole.insert(*column);
    }
    list_columns(whole);
    names_ = schema_.names();
    index_.emplace(names_);
    take_options(stored);
    if (options_.label.empty()) {
      if (const auto label = guess_label()) roles_[*label] = Role::kLabel;
    }
    for (std::size_t i = 0; i < names_.size(); ++i) settle(i);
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
    return {sample_.names[stored], sample_.cells[stored], missing_,
            known == sample_.known_roles.end() ? std::nullopt : std::optional(known->second),
            sample_.lists.contains(stored)};
  }

  /// A vector becomes a column for each element, unless it must stay `whole`.
  void list_columns(const std::set<std::size_t>& whole) {
    schema_ = {.na = options_.na, .named = sample_.named};
    for (std::size_t i = 0; i < sample_.names.size(); ++i) {
      const bool is_partition = i >= sample_.names.size() - sample_.partitions;
      const std::optional<std::size_t> size = whole.contains(i) ? std::nullopt : guess_vector(sample_of(i), guesses_);
      if (schema_.columns.size() + size.value_or(1) > kMostColumns) {
        throw InputError(fmt::format("{}: with the elements of {}, there are over {}.", sample_.origin,
                                     in_quotes(sample_.names[i]), counted(kMostColumns, "column")));
      }
      for (Element element{sample_.names[i]}; element.index < size.value_or(1); ++element.index) {
        schema_.columns.push_back({.name = size ? element.column() : sample_.names[i],
                                   .origin = is_partition ? Column::Origin::kFolder : Column::Origin::kFile});
        stored_.push_back(size ? kNone : i);
      }
    }
  }

  static std::size_t position_of(const std::string& name, const NameIndex& index, const Names& names) {
    if (const auto found = index.find(name)) return *found;
    const double position = std::all_of(name.begin(), name.end(), is_digit) ? parse_number(name).value_or(0) : 0;
    return position >= 1 && position <= static_cast<double>(names.size()) ? static_cast<std::size_t>(position) - 1
                                                                          : kNone;
  }

  /// The column that a name or a position stands for, or the elements of a vector, or the fields of a struct.
  std::vector<std::size_t> find(const std::string& name) const {
    if (const std::size_t column = position_of(name, *index_, names_); column != kNone) return {column};
    std::vector<std::size_t> columns;
    for (Element element{name}; index_->find(element.column()); ++element.index)
      columns.push_back(*index_->find(element.column()));
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].starts_with(name + ".")) columns.push_back(i);
    }
    return columns;
  }

  std::vector<std::size_t> assign(std::string_view flag, const std::string& name, Role role) {
    std::vector<std::size_t> columns = find(name);
    if (columns.empty()) {
      throw InputError(fmt::format("{}: {} has no column {}.{} Its columns are {}.", flag, sample_.origin,
                                   in_quotes(name), suggestion(name, names_), listed(names_)));
    }
    if (columns.size() > 1 && (role == Role::kLabel || role == Role::kWeight))
      throw InputError(fmt::format("{}: {} is several columns.", flag, in_quotes(name)));
    for (const std::size_t column : columns) {
      const auto [entry, added] = roles_.emplace(column, role);
      if (added || entry->second == role || (entry->second == Role::kMulti && role == Role::kSparse)) continue;
      throw InputError(fmt::format("{}: column {} cannot be both {} and {}.", flag, in_quotes(name),
                                   role_name(entry->second), role_name(role)));
    }
    return columns;
  }

  void take_options(const NameIndex& stored) {
    if (!options_.label.empty()) assign("--label", options_.label, Role::kLabel);
    if (!options_.weight.empty()) assign("--weight", options_.weight, Role::kWeight);
    for (const std::string& entry : options_.multi) {
      const auto [name, slots] = split_slots(entry, stored);
      for (const std::size_t column : assign("--multi", name, Role::kMulti))
        slots_[column] = std::max(slots_[column], slots);
    }
    for (const std::string& name : options_.dense) assign("--dense", name, Role::kDense);
    for (const std::string& name : options_.sparse) assign("--sparse", name, Role::kSparse);
    for (const std::string& name : options_.time) assign("--time", name, Role::kTime);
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
    for (std::size_t column = 0; column < names_.size(); ++column) {
      if (stored_[column] != kNone && sample_of(stored_[column]).known_role == Role::kLabel && !roles_.contains(column))
        return column;
    }
    for (const char* name : kLabelNames) {
      const std::optional<std::size_t> column = index_->find(name);
      if (column && !roles_.contains(*column)) return column;
    }
    if (sample_.named) return std::nullopt;
    for (const std::size_t column : {std::size_t{0}, names_.size() - sample_.partitions - 1}) {
      if (!roles_.contains(column) && could_be_labels(column)) return column;
    }
    return std::nullopt;
  }

  /// Row numbers from pandas or R, what a separator at the end of each line leaves, and folders that tell nothing.
  bool is_idle(const Column& column, std::size_t stored) const {
    const Names& cells = sample_.cells[stored];
    if (stored == 0 && sample_.named && (column.name.empty() || column.name == "Unnamed: 0")) return true;
    if (guesses_ == Guesses::kPlain) return column.origin == Column::Origin::kFolder;
    const bool is_blank = std::all_of(cells.begin(), cells.end(), std::mem_fn(&std::string::empty));
    return column.name == "__index_level_0__" || (is_blank && column.name == fmt::format("col{}", stored + 1));
  }

  Role guess(std::size_t i) const {
    const auto wanted = wanted_.find(i);
    if (stored_[i] == kNone) return wanted != wanted_.end() ? wanted->second : Role::kDense;
    const Role role = guess_role(sample_of(stored_[i]), guesses_);
    if (wanted != wanted_.end()) return role == Role::kMulti && wanted->second == Role::kSparse ? role : wanted->second;
    if (role == Role::kLabel || is_idle(schema_.columns[i], stored_[i])) return Role::kIgnored;
    const bool has_weight = !options_.weight.empty() || (role == Role::kWeight && schema_.count(Role::kWeight) > 0);
    return role == Role::kWeight && has_weight ? Role::kDense : role;
  }

  void settle(std::size_t i) {
    Column& column = schema_.columns[i];
    column.role = roles_.contains(i) ? roles_[i] : guess(i);
    const Names none;
    const ColumnSample sample = stored_[i] != kNone ? sample_of(stored_[i]) : ColumnSample{column.name, none, missing_};
    if (column.role == Role::kSparse && (sample.is_list || sample.known_role == Role::kMulti))
      column.role = Role::kMulti;
    if (column.role == Role::kMulti) size_up_lists(sample, column);
    if (column.role == Role::kMulti && slots_[i] > 0) column.slots = slots_[i];
    if (column.role == Role::kLabel)
      schema_.classes = options_.classes.empty() ? guess_classes(sample) : given_classes();
    if (guesses_ == Guesses::kFull && column.role == Role::kSparse && !roles_.contains(i) &&
        looks_like_unclear_dates(sample)) {
      schema_.doubts.push_back(
          fmt::format("note     column {} has dates that do not start with the year, so each is an id, not a time.",
                      in_quotes(column.name)));
    }
    column.may_be_unique =
        guesses_ == Guesses::kFull && column.role == Role::kSparse && !roles_.contains(i) && looks_unique(sample);
  }

  void share(const Names& group) {
    require(group.size() >= 2, "--share", "two columns or more", group.size());
    std::string table;
    for (const std::string& name : group) {
      Column& column = schema_.columns[assign("--share", name, Role::kSparse)[0]];
      if (!sharing_.insert(column.name).second)
        throw InputError(fmt::format("--share: column {} is named twice.", in_quotes(name)));
      column.may_be_unique = false;
      column.table = table;
      if (table.empty()) table = column.name;
    }
  }

  Names given_classes() const {
    Names classes;
    for (const std::string& word : options_.classes)
      classes.push_back(lower(canonical_id(bare_word(trim(to_utf8(word))))));
    require(classes.size() == 2 && classes[0] != classes[1] && !classes[0].empty() && !classes[1].empty(), "--classes",
            "two labels, for 0 and for 1", in_quotes(listed(options_.classes)));
    return classes;
  }

  const Sample& sample_;
  const ColumnOptions& options_;
  Guesses guesses_;
  MissingValues missing_;

  Schema schema_;
  Names names_;
  std::optional<NameIndex> index_;
  std::vector<std::size_t> stored_;     ///< For each column, its place in the sample, or none for a vector's element.
  std::map<std::size_t, Role> roles_;   ///< That the options name.
  std::map<std::size_t, Role> wanted_;  ///< By the first step that takes the column.
  std::map<std::size_t, std::size_t> slots_;
  std::set<std::string> sharing_;
};

}  // namespace

Sample sample_for(const Source& source, const ColumnOptions& options) {
  return source.sample({options.label.empty() ? "label" : options.label});
}

Schema infer_schema(const Sample& sample, const ColumnOptions& options, Guesses guesses, int revision) {
  Schema schema = Inference(sample, options, guesses).run();
  schema.revision = revision;
  return schema;
}

Schema infer_schema(const Source& source, const ColumnOptions& options, Guesses guesses, int revision) {
  return infer_schema(sample_for(source, options), options, guesses, revision);
}

void check_trainable(const Schema& schema, std::string_view origin) {
  if (schema.count(Role::kLabel) == 0) {
    throw InputError(fmt::format("{}: cannot tell which column is the label. Name it with --label. The columns are {}.",
                                 origin, listed(schema.names())));
  }
  if (schema.shape().dense_width + schema.shape().key_width == 0) {
    throw InputError(fmt::format("{}: there is no column to learn from besides the label.", origin));
  }
}

}  // namespace shoal
