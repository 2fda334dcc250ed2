#include "files/json_lines.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <deque>
#include <unordered_map>

#include "data/names.h"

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

/// Gives the keys and values of one line after another.
class ObjectReader {
 public:
  struct Entry {
    std::string_view name;
    std::string_view text;
    bool is_list;
  };

  /// `line` is followed by simdjson's padding. The entries last until the next call.
  const std::vector<Entry>& read(std::string_view line) {
    entries_.clear();
    made_.clear();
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
      if (depth > 0) name = made_.emplace_back(fmt::format("{}.{}", prefix, name));
      json::value& value = field.value();
      const char first = value.raw_json_token()[0];
      if (first == '{') {
        add_object(checked(value.get_object()), name, descend(depth));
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

  static int descend(int depth) {
    constexpr int kDeepest = 32;
    if (depth == kDeepest) throw CellError(fmt::format("the object is nested more than {} deep.", kDeepest));
    return depth + 1;
  }

  /// Python also writes NaN and Infinity.
  static std::string_view scalar(json::value& value) {
    std::string_view token = value.raw_json_token();
    if (token.starts_with('"')) return checked(value.get_string());
    token = trim(token);
    if (token == "null") return {};
    if (token == "true" || token == "false" || parse_number(token)) return token;
    throw CellError(fmt::format("the line has {}, which is no JSON value.", in_quotes(token)));
  }

  json::parser parser_;
  std::vector<Entry> entries_;
  std::deque<std::string> made_;
};

class JsonLines final : public TextFormat {
 public:
  JsonLines(const TextFile& file, const Hints& hints) {
    sample.origin = file.name();
    TextChunk chunk = first_chunk(file, cut_at_line);
    Reader lines(*this);
    lines.reset(chunk);
    std::optional<std::string> first_fault;
    std::size_t rows = 0;
    while (rows < Sample::kMostRows && rows * sample.names.size() < kMostCells && lines.next()) {
      try {
        add_row(lines.entries(), rows);
        ++rows;
      } catch (const CellError& error) {
        if (!first_fault) first_fault = fmt::format("{}:{}: {}", file.name(), lines.line(), error.what());
        // A file that is spread over lines has whole objects on some of them.
        if (rows == 0 && !hints.options.skip_bad_rows) break;
      }
    }
    if (rows == 0 && first_fault) throw InputError(*first_fault);
    for (std::vector<std::string>& cells : sample.cells) cells.resize(rows);
    // A null in the place of an object is no column.
    for (std::size_t column = 0; column < sample.names.size(); ++column) {
      const auto is_inside = [&](const std::string& other) { return other.starts_with(sample.names[column] + "."); };
      const bool is_blank =
          std::all_of(sample.cells[column].begin(), sample.cells[column].end(), std::mem_fn(&std::string::empty));
      if (is_blank && std::any_of(sample.names.begin(), sample.names.end(), is_inside))
        sample.known_roles[column] = Role::kIgnored;
    }
    if (hints.plan != nullptr && rows > 0) add_needed(hints.plan->schema);
  }

  std::unique_ptr<Records> make_records() const override { return std::make_unique<Reader>(*this); }
  void remark(Remarks& remarks) const override { remarks.note_absent(sample.origin, absent_); }

 private:
  static constexpr std::size_t kMostCells = 2'000'000;

  class Reader final : public LineRecords {
   public:
    explicit Reader(const JsonLines& format) : format_(format) {}

    const std::vector<ObjectReader::Entry>& entries() { return objects_.read(text_); }

    std::span<const std::string_view> cells() override {
      const std::vector<std::string>& names = format_.sample.names;
      cells_.assign(format_.columns_.size(), {});
      std::size_t column = 0;
      for (const ObjectReader::Entry& entry : entries()) {
        // Most files keep to one order.
        if (column >= cells_.size() || names[column] != entry.name) {
          const auto found = format_.columns_.find(lower(entry.name));
          if (found == format_.columns_.end()) continue;
          column = found->second;
        }
        cells_[column++] = entry.text;
      }
      return cells_;
    }

   private:
    const JsonLines& format_;
    ObjectReader objects_;
    std::vector<std::string_view> cells_;
  };

  std::size_t column_of(std::string_view name) {
    const auto [found, is_new] = columns_.emplace(lower(name), sample.names.size());
    if (!is_new) return found->second;
    if (columns_.size() > kMostColumns)
      throw InputError(fmt::format("{}: there are over {}.", sample.origin, counted(kMostColumns, "column")));
    sample.names.emplace_back(name);
    sample.cells.emplace_back();
    return found->second;
  }

  void add_row(const std::vector<ObjectReader::Entry>& entries, std::size_t row) {
    for (const auto& [name, text, is_list] : entries) {
      const std::size_t column = column_of(name);
      if (is_list) sample.lists.insert(column);
      sample.cells[column].resize(row + 1);
      sample.cells[column][row] = trim(text);
    }
  }

  /// If the file has none of the features, it is left to the plan to say so.
  void add_needed(const Schema& schema) {
    bool has_any = false;
    for (const Column& column : schema.columns) {
      if (column.origin != Column::Origin::kFile || column.role == Role::kIgnored || column.role == Role::kLabel ||
          column.role == Role::kWeight)
        continue;
      const std::string name = feature_of(column.name);
      const bool is_there = columns_.contains(lower(column.name)) || columns_.contains(lower(name));
      has_any |= is_there;
      if (!is_there && (absent_.empty() || absent_.back() != name)) absent_.push_back(name);
    }
    if (!has_any) absent_.clear();
    for (const std::string& name : absent_) column_of(name);
  }

  std::unordered_map<std::string, std::size_t> columns_;  ///< By name, in lower case.
  std::vector<std::string> absent_;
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

std::unique_ptr<TextFormat> json_lines_format(const TextFile& file, const Hints& hints) {
  return std::make_unique<JsonLines>(file, hints);
}

}  // namespace shoal
