#include "files/json_lines.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <deque>
#include <set>

#include "data/names.h"
#include "data/spark_vectors.h"
#include "files/keyed_format.h"

namespace shoal {
namespace {

namespace json = simdjson::ondemand;

template <typename T>
T checked(simdjson::simdjson_result<T> result) {
  T value;
  if (const simdjson::error_code error = std::move(result).get(value); error != simdjson::SUCCESS)
    throw CellError(fmt::format("the line is not one JSON object. {}", simdjson::error_message(error)));
  return value;
}

/// Parses one line of JSON Lines after another, and flattens each object into keys and the text of their values.
class ObjectReader {
 public:
  /// One key of a flattened JSON object, and its value as text.
  struct Entry {
    std::string_view name;
    std::string_view text;
    bool is_list = false;
    bool is_vector = false;  ///< The value is a list that Spark wrote as a vector.
  };

  explicit ObjectReader(int revision) : revision_(revision) {}

  /// `line` is followed by simdjson's padding. The entries last until the next call.
  const std::vector<Entry>& read(std::string_view line) {
    entries_.clear();
    made_.clear();
    name_bytes_ = 0;
    if (is_code_fence(line)) throw CellError(std::string(kCodeFenceMessage));
    if (line.starts_with('[')) throw CellError("the line starts a JSON array. Save one object on each line instead.");
    auto document = checked(parser_.iterate(line.data(), line.size(), line.size() + simdjson::SIMDJSON_PADDING));
    add_object(checked(document.get_object()), "", 0);
    if (const char* rest = nullptr; document.current_location().get(rest) == simdjson::SUCCESS)
      throw CellError("the line has more than one JSON object.");
    return entries_;
  }

 private:
  // NOLINTBEGIN(misc-no-recursion): `descend` limits the depth
  void add_object(json::object object, std::string_view prefix, int depth) {
    for (auto item : object) {
      auto field = checked(std::move(item));
      std::string_view name = trim(checked(field.unescaped_key()));
      if (depth > 0) name = nested_name(prefix, name);
      if (entries_.size() > kMostColumns)
        throw CellError(fmt::format("there are over {}.", counted(kMostColumns, "column")));
      json::value& value = field.value();
      const char first = value.raw_json_token()[0];
      if (first == '{') {
        const std::size_t before = entries_.size();
        add_object(checked(value.get_object()), name, descend(depth));
        join_any_vector(name, before);
      } else if (first == '[') {
        std::string& list = made_.emplace_back("[");
        add_items(checked(value.get_array()), list, descend(depth));
        entries_.push_back({name, list += ']', true});
      } else {
        entries_.push_back({name, scalar(value), false});
      }
    }
  }

  static void add_items(json::array array, std::string& list, int depth) {
    for (auto item : array) {
      // NOLINTNEXTLINE(performance-move-const-arg): simdjson gives its values only to rvalues
      auto value = checked(std::move(item));
      const char first = value.raw_json_token()[0];
      if (first == '[') {
        add_items(checked(value.get_array()), list, descend(depth));
      } else if (first == '{') {
        add_to_list(list, checked(checked(value.get_object()).raw_json()), true);
      } else {
        add_to_list(list, scalar(value), first == '"');
      }
    }
  }
  // NOLINTEND(misc-no-recursion)

  std::string_view nested_name(std::string_view prefix, std::string_view key) {
    // Each key inside an object repeats the object's name, so a short line could take much memory.
    if ((name_bytes_ += prefix.size() + key.size()) > 2 * TextFile::kLongestRecord)
      throw CellError("the names of the nested keys are too long.");
    return made_.emplace_back(fmt::format("{}.{}", prefix, key));
  }

  /// If the entries from `first` on are the fields of one of Spark's vectors, it makes them one list.
  void join_any_vector(std::string_view name, std::size_t first) {
    const std::span<const Entry> fields = std::span(entries_).subspan(first);
    const auto field = [&](std::string_view key) {
      const auto found =
          std::ranges::find(fields, key, [&](const Entry& entry) { return entry.name.substr(name.size() + 1); });
      return found == fields.end() ? Entry() : *found;
    };
    if (fields.size() > 4 || revision_ == kFirstRevision || !field("values").is_list) return;
    std::vector<std::string_view> keys;
    for (const Entry& entry : fields) keys.push_back(entry.name.substr(name.size() + 1));
    const std::string_view type = field("type").text;
    if (!are_spark_fields(keys) || (type != "0" && type != "1")) return;
    std::string_view list = field("values").text;
    if (type == "0") list = made_.emplace_back(expanded(name, field("size").text, field("indices").text, list));
    entries_.resize(first);
    entries_.push_back({name, list, true, true});
  }

  /// A vector that cannot be expanded is given as Spark prints it, so that it is refused only if its column is used.
  static std::string expanded(std::string_view name, std::string_view size, std::string_view indices,
                              std::string_view values) {
    try {
      return sparse_vector_as_list(name, size, indices, values);
    } catch (const CellError&) {
      return fmt::format("({},{},{})", size, indices, values);
    }
  }

  static int descend(int depth) {
    constexpr int kDeepest = 32;
    if (depth == kDeepest) throw CellError(fmt::format("the object is nested more than {} deep.", kDeepest));
    return depth + 1;
  }

  /// Returns the text of a value that is neither an object nor an array. Python also writes NaN and Infinity.
  static std::string_view scalar(json::value& value) {
    std::string_view token = value.raw_json_token();
    if (token.starts_with('"')) return checked(value.get_string());
    token = trim(token);
    if (token == "null") return {};
    if (token == "true" || token == "false" || parse_number(token)) return token;
    throw CellError(fmt::format("the line has {}, which is no JSON value.", in_quotes(token)));
  }

  int revision_;
  json::parser parser_;
  std::size_t name_bytes_ = 0;
  std::vector<Entry> entries_;
  std::deque<std::string> made_;
};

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
