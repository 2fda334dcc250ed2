#include "files/json_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "data/names.h"
#include "files/json_objects.h"
#include "files/keyed_format.h"

namespace shoal {
namespace {

/// Assigns a column to each key of a JSON Lines file. Keys that differ only in letter case share one, unless a row has
/// both or both are declared. In the first revision they always did.
class KeyColumns {
 public:
  explicit KeyColumns(int revision) : keeps_apart_(revision > kFirstRevision) {}

  void declare(const std::string& name) { declared_.insert(name); }
  bool is_declared(std::string_view name) const { return declared_.contains(name); }

  std::optional<std::size_t> find_exactly(std::string_view key) const { return find_in(exact_, key); }
  std::optional<std::size_t> find_in_any_case(std::string_view key) const { return find_in(folded_, lower(key)); }
  std::optional<std::size_t> find(std::string_view key) const {
    const std::optional<std::size_t> column = find_exactly(key);
    return column ? column : find_in_any_case(key);
  }

  /// Gives a column to a key that needs one of its own, and returns whether it did.
  bool add(std::string_view key) {
    if (find_exactly(key)) return false;
    const std::optional<std::size_t> other = find_in_any_case(key);
    if (other && !(keeps_apart_ && is_declared(key) && is_declared(names[*other]))) return false;
    append(key);
    return true;
  }

  void add_row(const std::vector<ObjectReader::Entry>& entries) {
    ++rows_;
    for (const ObjectReader::Entry& entry : entries) {
      add(entry.name);
      if (const std::optional<std::size_t> column = find_exactly(entry.name)) last_rows_[*column] = rows_;
    }
    for (const ObjectReader::Entry& entry : entries) {
      if (!keeps_apart_ || find_exactly(entry.name)) continue;
      if (std::exchange(last_rows_[*find(entry.name)], rows_) == rows_) append(entry.name);
    }
  }

  std::vector<std::string> names;

 private:
  static std::optional<std::size_t> find_in(const ColumnsByName& columns, std::string_view name) {
    const auto found = columns.find(name);
    return found == columns.end() ? std::nullopt : std::optional(found->second);
  }

  void append(std::string_view key) {
    exact_.emplace(key, names.size());
    folded_.emplace(lower(key), names.size());
    names.emplace_back(key);
    last_rows_.push_back(0);
  }

  bool keeps_apart_;
  std::set<std::string, std::less<>> declared_;
  ColumnsByName exact_;
  ColumnsByName folded_;
  std::vector<std::size_t> last_rows_;  ///< Each column has here the last row that had it.
  std::size_t rows_ = 0;
};

/// The layout of a JSON Lines file, whose columns are the keys of its first rows and those that the plan needs.
class JsonLinesFormat final : public TextFormat {
 public:
  JsonLinesFormat(TextFile& file, const FormatHints& hints) : revision_(hints.revision), columns_(hints.revision) {
    const bool is_revised = revision_ > kFirstRevision;
    sample = {.origin = file.name(), .is_keyed = true};
    declare_names(hints);
    ObjectReader objects(revision_);
    std::size_t rows = 0;
    bool is_enough = false;
    TextChunk text = survey_columns(file, hints, [&](std::string_view line) {
      if (is_enough) return columns_.names.size();
      columns_.add_row(objects.read(line));
      ++rows;
      // The first revision took the keys of no more rows than it sampled. A plan needs only its own.
      is_enough = is_revised ? hints.plan != nullptr && has_seen_enough(hints.plan->schema, rows)
                             : rows == Sample::kMostRows || rows * columns_.names.size() >= Sample::kMostCells;
      return columns_.names.size();
    });
    if (columns_.names.empty()) return;
    // Extra keys are usual in rows to predict.
    if (is_revised && (hints.plan == nullptr || hints.plan->with_label)) unknown_ = hints.unknown;
    if (hints.plan != nullptr) note_untrained(*hints.plan);
    for (const std::string& name : hints.options.names) columns_.add(name);
    if (hints.plan != nullptr) add_needed(hints.plan->schema);
    sample.names = columns_.names;
    if (hints.plan != nullptr) {
      sample.cells.assign(sample.names.size(), {""});
      return;
    }
    take_cells(text, is_revised ? std::min(rows, rows_to_sample(sample.names.size(), hints)) : rows, objects);
    ignore_null_objects();
  }

  std::unique_ptr<RecordReader> make_reader() const override { return std::make_unique<RowReader>(*this); }
  void add_notices(FileNotices& notices) const override { notices.note_absent(sample.origin, absent_); }

 private:
  /// Parses each line of a chunk of JSON Lines into one cell for each column.
  class RowReader final : public LineReader {
   public:
    explicit RowReader(const JsonLinesFormat& format)
        : format_(format), unknown_(format.unknown_), objects_(format.revision_) {}

    std::span<const std::string_view> cells() override {
      const KeyColumns& columns = format_.columns_;
      cells_.assign(columns.names.size(), {});
      unmatched_entries_.clear();
      std::size_t column = 0;
      for (const ObjectReader::Entry& entry : objects_.read(text_)) {
        // Most files keep to one order.
        if (column >= cells_.size() || columns.names[column] != entry.name) {
          const std::optional<std::size_t> found =
              format_.revision_ > kFirstRevision ? columns.find_exactly(entry.name) : columns.find(entry.name);
          if (!found) {
            if (!entry.text.empty()) unmatched_entries_.push_back(&entry);
            continue;
          }
          column = *found;
        }
        cells_[column++] = entry.text;
      }
      for (const ObjectReader::Entry* entry : unmatched_entries_) place(*entry);
      return cells_;
    }

   private:
    /// A key in another letter case fills its column's cell, unless the row has filled that already.
    void place(const ObjectReader::Entry& entry) {
      const std::optional<std::size_t> column = format_.columns_.find_in_any_case(entry.name);
      const bool fits = column && cells_[*column].empty();
      if (fits) cells_[*column] = entry.text;
      fits ? unknown_.add_spelling(entry.name, format_.columns_.names[*column]) : unknown_.add(entry.name);
    }

    const JsonLinesFormat& format_;
    UnknownNames::Local unknown_;
    ObjectReader objects_;
    std::vector<std::string_view> cells_;
    /// The keys of these entries are no column's exact name.
    std::vector<const ObjectReader::Entry*> unmatched_entries_;
  };

  void declare_names(const FormatHints& hints) {
    for (const std::string& name : hints.options.names) columns_.declare(name);
    if (hints.plan == nullptr) return;
    for (const Column& column : hints.plan->schema.columns) columns_.declare(feature_of(column.name));
  }

  /// Each key that is no column of the model still costs a cell in each row, so only so many are taken.
  bool has_seen_enough(const Schema& schema, std::size_t rows) const {
    constexpr std::size_t kMostExtraKeys = 10'000;
    return columns_.names.size() > schema.columns.size() + kMostExtraKeys ||
           (rows == Sample::kMostRows && has_all(schema));
  }

  bool has_all(const Schema& schema) const {
    return std::ranges::all_of(schema.columns, [&](const Column& column) {
      return column.origin != Column::Origin::kFile || columns_.find_exactly(column.name) ||
             columns_.find_exactly(feature_of(column.name));
    });
  }

  /// Takes `aligned` rows whole. A column that has no value in those gets the values of later rows.
  void take_cells(TextChunk& text, std::size_t aligned, ObjectReader& objects) {
    sample.cells.assign(sample.names.size(), std::vector<std::string>(aligned));
    std::vector<bool> is_blank(sample.names.size(), true);
    std::size_t row = 0;
    for_each_line(text, [&](std::string_view line) {
      for (const ObjectReader::Entry& entry : objects.read(line)) {
        const std::size_t column = *columns_.find(entry.name);
        std::vector<std::string>& cells = sample.cells[column];
        const std::string_view cell = trim(entry.text);
        if (row < aligned) {
          cells[row] = sampled_cell(cell);
          is_blank[column] = is_blank[column] && cell.empty();
        } else if (!cell.empty() && (row < Sample::kMostRows || is_blank[column]) &&
                   cells.size() < aligned + Sample::kMostRows) {
          cells.push_back(sampled_cell(cell));
        } else {
          continue;
        }
        if (entry.is_list) sample.lists.insert(column);
        if (entry.is_vector) sample.known_roles[column] = Role::kDense;
      }
      return ++row < aligned || revision_ > kFirstRevision;
    });
  }

  /// Ignores a key that is only ever null in the place of an object, since it is no column.
  void ignore_null_objects() {
    const std::set<std::string_view> sorted(sample.names.begin(), sample.names.end());
    for (std::size_t column = 0; column < sample.names.size(); ++column) {
      const std::string prefix = sample.names[column] + ".";
      const auto inside = sorted.lower_bound(prefix);
      if (inside != sorted.end() && inside->starts_with(prefix) &&
          std::ranges::all_of(sample.cells[column], std::mem_fn(&std::string::empty)))
        sample.known_roles[column] = Role::kIgnored;
    }
  }

  /// Notes the keys of this file that the sampled files did not have.
  void note_untrained(const ReadPlan& plan) const {
    if (unknown_ == nullptr || !plan.schema.named) return;
    std::vector<std::string> known = plan.texts;
    known.push_back(plan.group);
    for (const Column& column : plan.schema.columns) {
      known.insert(known.end(), {column.name, feature_of(column.name), column.name.substr(0, column.name.rfind('.'))});
    }
    const NameIndex index(known);
    UnknownNames::Local untrained(unknown_);
    for (const std::string& name : columns_.names) {
      if (!index.find(name)) untrained.add(name);
    }
  }

  /// Adds the features that the schema needs. If the file has none of them, it is left to the plan to say so.
  void add_needed(const Schema& schema) {
    std::vector<std::string> needed;
    bool has_any = false;
    for (const Column& column : schema.columns) {
      if (column.origin != Column::Origin::kFile || column.role == Role::kIgnored || column.role == Role::kLabel ||
          column.role == Role::kWeight)
        continue;
      const std::string name = columns_.find(column.name) ? column.name : feature_of(column.name);
      has_any |= columns_.find(name).has_value();
      needed.push_back(name);
    }
    for (const std::string& name : needed) {
      if (has_any && columns_.add(name)) absent_.push_back(name);
    }
  }

  int revision_;
  KeyColumns columns_;
  std::vector<std::string> absent_;
  UnknownNames* unknown_ = nullptr;
};

}  // namespace

bool looks_like_json(std::string_view start) {
  const auto skip = [&](std::string_view letters) {
    start.remove_prefix(std::min(start.find_first_not_of(letters), start.size()));
  };
  for (skip(" \t\r\n"); is_comment(start); skip(" \t\r\n"))
    start.remove_prefix(std::min(start.find('\n'), start.size()));
  skip(" \t\r\n[");
  if (!start.starts_with('{')) return false;
  const std::string_view line = trim(start.substr(0, start.find('\n')));
  skip("{ \t\r\n");
  // A cell of a CSV file may be an object too.
  return (start.starts_with('"') || start.starts_with('}')) &&
         (line.find_last_of("{}]") + 2 >= line.size() || line.find('}') == std::string_view::npos ||
          line.size() > TextFile::kChunkBytes / 2);
}

std::unique_ptr<TextFormat> json_lines_format(TextFile& file, const FormatHints& hints) {
  return std::make_unique<JsonLinesFormat>(file, hints);
}

}  // namespace shoal
