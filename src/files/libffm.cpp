#include "files/libffm.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/messages.h"
#include "data/names.h"
#include "files/entries.h"
#include "files/keyed_format.h"

namespace shoal {
namespace {

/// Returns the number before the colon in an entry's index.
std::optional<std::uint32_t> field_of(std::string_view index) {
  std::uint32_t field = 0;
  const auto [end, error] = std::from_chars(index.begin(), index.end(), field);
  return error == std::errc() && end != index.end() && *end == ':' ? std::optional(field) : std::nullopt;
}

std::uint32_t required_field_of(const EntryLine::Entry& entry) {
  if (const std::optional<std::uint32_t> field = field_of(entry.index)) return *field;
  throw CellError(fmt::format("{} is not an entry of libffm, such as 3:12:0.5.",
                              in_quotes(fmt::format("{}:{}", entry.index, entry.value))));
}

std::string column_of_field(std::string_view prefix, std::uint32_t field) {
  return fmt::format("{}{}", prefix, std::uint64_t{field} + 1);
}

/// This is the inverse of `column_of_field`.
std::optional<std::uint32_t> field_of_column(std::string_view prefix, std::string_view name) {
  std::uint32_t number = 0;
  if (!name.starts_with(prefix)) return std::nullopt;
  const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), number);
  return error == std::errc() && end == name.end() && number > 0 ? std::optional(number - 1) : std::nullopt;
}

bool is_one(std::string_view value) { return value == "1" || parse_number(value) == 1; }

void read_ffm_line(EntryLine& line, std::string_view text) {
  line.read(text);
  line.check_single_label();
  if (line.entries.size() == kMostColumns)
    throw CellError(fmt::format("the row has {} entries or more.", with_commas(kMostColumns)));
}

/// The layout of a libffm file: which fields it has, and which of them are lists or carry values.
class LibffmFormat final : public TextFormat {
 public:
  LibffmFormat(TextFile& file, const FormatHints& hints) {
    std::map<std::uint32_t, FfmField> found;
    EntryLine line;
    std::vector<std::uint32_t> numbers;
    TextChunk text = survey_columns(file, hints, [&](std::string_view row) {
      read_ffm_line(line, row);
      numbers.resize(line.entries.size());
      std::ranges::transform(line.entries, numbers.begin(), required_field_of);
      for (std::size_t i = 0; i < numbers.size(); ++i) found[numbers[i]].has_values |= !is_one(line.entries[i].value);
      std::ranges::sort(numbers);
      for (std::size_t i = 1; i < numbers.size(); ++i) found[numbers[i]].is_list |= numbers[i] == numbers[i - 1];
      return 2 * found.size() + 1;
    });
    for (const std::string& name : hints.options.names) {
      if (const auto field = field_of_column("field", name)) found.try_emplace(*field);
      if (const auto field = field_of_column("value", name)) found[*field].has_values = true;
    }
    if (hints.plan != nullptr) follow(hints.plan->schema, found);
    list_columns(file.name(), found, wants_query(hints));
    sample_cells(*this, text, hints);
    unknown_ = hints.unknown;
  }

  std::unique_ptr<RecordReader> make_reader() const override { return std::make_unique<RowReader>(*this); }

 private:
  /// What is known of one libffm field. The field at position i has its id in column 2i + 1, and its value in the next.
  struct FfmField {
    std::uint32_t number = 0;
    bool is_list = false;
    bool has_values = false;   ///< A value other than 1 is expected.
    bool sums_values = false;  ///< A list has its values in its ids, so few models also need their sum.
    bool is_ignored = false;
  };

  /// Parses each line of a chunk of libffm into a label, and an id and a value for each field.
  class RowReader final : public LineReader {
   public:
    explicit RowReader(const LibffmFormat& format)
        : format_(format), unknown_(format.unknown_), lists_(format.fields_.size()) {}

    std::span<const std::string_view> cells() override {
      read_ffm_line(line_, text_);
      const std::vector<FfmField>& fields = format_.fields_;
      cells_ = format_.absent_;
      cells_[0] = line_.label;
      if (cells_.size() % 2 == 0) cells_.back() = line_.query;
      if (!format_.lists_.empty()) begin_lists();
      std::size_t at = 0;
      for (const EntryLine::Entry& entry : line_.entries) {
        const std::uint32_t number = required_field_of(entry);
        // Most files keep to the order of the fields.
        if (at >= fields.size() || fields[at].number != number)
          at = static_cast<std::size_t>(std::ranges::lower_bound(fields, number, {}, &FfmField::number) -
                                        fields.begin());
        if (at < fields.size() && fields[at].number == number) {
          add(at++, entry);
        } else {
          unknown_.add(column_of_field("field", number));
        }
      }
      for (const std::size_t list : format_.lists_) {
        cells_[2 * list + 1] = lists_[list].ids += ']';
        if (fields[list].sums_values) cells_[2 * list + 2] = lists_[list].sum_text = fmt::to_string(lists_[list].sum);
      }
      return cells_;
    }

   private:
    /// The ids and the sum of the values that one row has in a field that repeats.
    struct List {
      std::string ids;
      double sum = 0;
      std::string sum_text;
    };

    void begin_lists() {
      // The order of the entries must not change a prediction, even in its last digit.
      std::ranges::sort(line_.entries, {}, &EntryLine::Entry::index);
      for (const std::size_t list : format_.lists_) {
        lists_[list].ids.assign(1, '[');
        lists_[list].sum = 0;
      }
    }

    void add(std::size_t at, const EntryLine::Entry& entry) {
      const FfmField& field = format_.fields_[at];
      if (field.is_list) {
        const double value = parse_number(entry.value).value_or(0);
        lists_[at].sum += value;
        return add_to_bag(lists_[at].ids, entry.index, value);
      }
      if (!cells_[2 * at + 1].empty() && !field.is_ignored) {
        throw CellError(
            format_message("the row has several entries in field {}, but the training data began with one at most. "
                           "Train with {--multi} {}.",
                           field.number, column_of_field("field", field.number)));
      }
      cells_[2 * at + 1] = entry.index;
      cells_[2 * at + 2] = entry.value;
      if (!field.has_values && !is_one(entry.value)) unknown_.add(column_of_field("value", field.number));
    }

    const LibffmFormat& format_;
    UnknownNames::Local unknown_;
    EntryLine line_;
    std::vector<std::string_view> cells_;
    std::vector<List> lists_;  ///< Each field has one list.
  };

  /// Takes the fields, and which of them are lists, from a model that was trained on this format.
  static void follow(const Schema& schema, std::map<std::uint32_t, FfmField>& found) {
    std::map<std::uint32_t, FfmField> trained;
    for (const Column& column : schema.columns) {
      const auto number = field_of_column("field", column.name);
      if (!number) continue;
      FfmField& field = trained[*number] = found.contains(*number) ? found[*number] : FfmField();
      field.is_ignored = column.role == Role::kIgnored;
      if (!field.is_ignored) field.is_list = column.role == Role::kMulti;
    }
    for (const Column& column : schema.columns) {
      const auto number = field_of_column("value", column.name);
      if (number && trained.contains(*number) && column.role != Role::kIgnored)
        trained[*number].has_values = trained[*number].sums_values = true;
    }
    if (!trained.empty()) found = std::move(trained);
  }

  void list_columns(const std::string& origin, const std::map<std::uint32_t, FfmField>& found, bool with_query) {
    sample = {.origin = origin, .names = {"label"}, .known_roles = {{0, Role::kLabel}}, .is_keyed = true};
    absent_.emplace_back();
    for (const auto& [number, field] : found) {
      const std::size_t column = sample.names.size();
      if (field.is_list) {
        sample.lists.insert(column);
        lists_.push_back(fields_.size());
      }
      fields_.emplace_back(field).number = number;
      sample.names.insert(sample.names.end(), {column_of_field("field", number), column_of_field("value", number)});
      sample.known_roles[column] = Role::kSparse;
      sample.known_roles[column + 1] = field.has_values && !field.is_list ? Role::kDense : Role::kIgnored;
      absent_.insert(absent_.end(), {"", "0"});
    }
    if (!with_query) return;
    sample.names.emplace_back("qid");
    absent_.emplace_back();
  }

  std::vector<FfmField> fields_;          ///< The fields are in the order of their numbers.
  std::vector<std::size_t> lists_;        ///< These are the positions of the fields that are lists.
  std::vector<std::string_view> absent_;  ///< These are the cells of a row without entries.
  UnknownNames* unknown_ = nullptr;
};

}  // namespace

bool looks_like_libffm(std::string_view start) {
  EntryLine line;
  for (const std::string_view text : first_lines_of(start)) {
    try {
      line.read(text);
      if (!line.entries.empty()) return field_of(line.entries[0].index).has_value();
    } catch (const CellError&) {
      // A later line may tell.
    }
  }
  return false;
}

std::unique_ptr<TextFormat> libffm_format(TextFile& file, const FormatHints& hints) {
  return std::make_unique<LibffmFormat>(file, hints);
}

}  // namespace shoal
