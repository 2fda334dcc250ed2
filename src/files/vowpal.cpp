#include "files/vowpal.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/messages.h"
#include "data/names.h"
#include "files/entries.h"
#include "files/keyed_format.h"

namespace shoal {
namespace {

constexpr const char* kImportance = "importance";

bool is_word_gap(char c) { return c == ' ' || c == '\t'; }

/// Takes the first word out of `text`. It is empty if there is none.
std::string_view take_word(std::string_view& text) {
  const char* first = std::find_if_not(text.begin(), text.end(), is_word_gap);
  const char* end = std::find_if(first, text.end(), is_word_gap);
  text = {end, text.end()};
  return {first, end};
}

/// Splits one line of Vowpal Wabbit's format into its head, its tag and its namespaces. The head is all before the
/// first bar.
struct Example {
  explicit Example(std::string_view line) {
    const std::size_t bar = line.find('|');
    if (bar == std::string_view::npos) throw CellError(R"(the line has no "|", so it is no example of Vowpal Wabbit.)");
    namespaces = line.substr(bar);
    head = trim(line.substr(0, bar));
    const std::size_t last = head.find_last_of(" \t") + 1;
    const std::string_view word = head.substr(last);
    is_tag_quoted = word.starts_with('\'');
    touches_bar = bar > 0 && !is_word_gap(line[bar - 1]);
    const bool is_word_after_label = last > 0 && word.find(':') == std::string_view::npos && !parse_number(word);
    if (!is_tag_quoted && !touches_bar && !is_word_after_label) return;
    tag = word.substr(is_tag_quoted ? 1 : 0);
    head = trim(head.substr(0, last));
  }

  /// Returns the label and the importance, each of which may be empty. It throws if the head has more.
  std::pair<std::string_view, std::string_view> label_and_importance() const {
    std::string_view rest = head;
    const std::string_view label = take_word(rest);
    const std::string_view importance = take_word(rest);
    const std::string_view base = take_word(rest);
    if (head.find_first_of(":,") != std::string_view::npos || label == "shared" || !rest.empty() ||
        (!importance.empty() && !parse_number(importance))) {
      throw CellError(fmt::format(
          "the line starts with {}. Of Vowpal Wabbit's labels, Shoal reads only the simple one: a number, and perhaps "
          "an importance and a tag.",
          in_quotes(head)));
    }
    if (!base.empty() && parse_number(base) != 0) {
      throw CellError(
          fmt::format("the third number, {}, is an initial prediction for Vowpal Wabbit, which Shoal does "
                      "not take. Make it a feature.",
                      in_quotes(base)));
    }
    return {label, importance};
  }

  std::string_view head;  ///< The head is without the tag.
  std::string_view tag;
  std::string_view namespaces;  ///< This is the line from the first bar on.
  bool is_tag_quoted = false;
  bool touches_bar = false;
};

/// Iterates over the namespaces of a line of Vowpal Wabbit's format, and over the features in each. What it gives lasts
/// until the next feature.
class FeatureScanner {
 public:
  void reset(std::string_view namespaces) {
    rest_ = namespaces;
    words_ = {};
  }

  /// Moves to the next namespace. It returns false at the end.
  bool next_namespace() {
    if (rest_.empty()) return false;
    const std::size_t end = std::min(rest_.find('|', 1), rest_.size());
    words_ = rest_.substr(1, end - 1);
    rest_.remove_prefix(end);
    const std::string_view start = words_.empty() || is_word_gap(words_[0]) ? std::string_view() : take_word(words_);
    const std::string_view own = start.substr(0, start.find(':'));
    const std::optional<double> factor = own.size() < start.size() ? parse_number(start.substr(own.size() + 1)) : 1;
    if (!factor) {
      throw CellError(fmt::format(R"({} is no namespace of Vowpal Wabbit. If it is a feature, put a space after "|".)",
                                  in_quotes(start)));
    }
    scale = *factor;
    // A namespace must not take the name of one of the other columns.
    column_.assign(own == "label" || own == "tag" || own == kImportance ? "|" : "");
    column_ += own.empty() ? "features" : own;
    prefix_ = column_.size();
    column_ += '.';
    unnamed_ = 0;
    return true;
  }

  /// Moves to the namespace's next feature. It returns false at the end.
  bool next_feature() {
    word = take_word(words_);
    if (word.empty()) return false;
    const std::size_t colon = word.find(':');
    value = colon == std::string_view::npos ? std::string_view() : word.substr(colon + 1);
    if (colon != std::string_view::npos && value.empty())
      throw CellError(fmt::format("the feature {} has no value after its colon.", in_quotes(word)));
    number = value.empty() ? 1 : parse_number(value);
    column_.resize(prefix_ + 1);
    // Features without names are known by their order.
    colon == 0 ? column_ += std::to_string(unnamed_++) : column_ += word.substr(0, colon);
    return true;
  }

  /// These two return the names of the namespace's column of ids, and of the feature's own column.
  std::string_view ids_column() const { return std::string_view(column_).substr(0, prefix_); }
  std::string_view own_column() const { return column_; }
  std::string_view name() const { return own_column().substr(prefix_ + 1); }

  double scale = 1;              ///< This is the namespace's factor.
  std::string_view word;         ///< This is the feature as it is written.
  std::string_view value;        ///< The value is empty if the feature has none.
  std::optional<double> number;  ///< The number is 1 if the feature has no value, and unset if the value is text.

 private:
  std::string_view rest_;
  std::string_view words_;
  std::string column_;
  std::size_t prefix_ = 0;
  std::size_t unnamed_ = 0;
};

bool has_vowpal_columns(const std::vector<std::string>& names) {
  return std::ranges::count(names, "label") > 0 && std::ranges::count(names, "tag") > 0;
}

/// Returns whether the expected columns came from this format, and not from a table that happens to have a label and a
/// tag.
bool expects_vowpal_wabbit(const FormatHints& hints) {
  const std::vector<std::string>& names = hints.expected_names;
  if (names.size() < 3 || names[0] != "label" || names[1] != "tag") return false;
  if (std::ranges::count(hints.options.names, "tag") > 0) return false;
  return hints.plan == nullptr || std::ranges::any_of(hints.plan->schema.columns, [](const Column& column) {
           return column.name == "tag" && column.role == Role::kIgnored;
         });
}

/// Goes through the first rows of a Vowpal Wabbit file to find its columns and their roles.
class VowpalSurvey {
 public:
  /// Notes the features that have values, and returns how many columns there are so far.
  std::size_t note_values(std::string_view line) {
    const Example example(line);
    const std::string_view importance = example.label_and_importance().second;
    has_importance_ |= !importance.empty() && parse_number(importance) != 1;
    for (features_.reset(example.namespaces); features_.next_namespace();) {
      const auto [entry, is_new] = namespaces_.try_emplace(std::string(features_.ids_column()));
      Namespace& own = entry->second;
      columns_ += is_new ? 1 : 0;
      while (features_.next_feature()) {
        if (features_.number == 1 || own.valued.size() > kMostValued) continue;
        const auto [feature, is_first] = own.valued.try_emplace(std::string(features_.own_column()));
        feature->second += features_.number ? 1 : -1;
        columns_ += is_first ? 1 : 0;
      }
    }
    return columns_;
  }

  /// Counts the other features, which are ids. Call it once all rows have been through `note_values`.
  void note_ids(std::string_view line) {
    std::map<Namespace*, std::size_t> counts;
    for (features_.reset(Example(line).namespaces); features_.next_namespace();) {
      const auto entry = namespaces_.find(features_.ids_column());
      while (entry != namespaces_.end() && features_.next_feature())
        counts[&entry->second] += entry->second.valued.contains(features_.own_column()) ? 0 : 1;
    }
    for (const auto& [own, count] : counts) own->most_ids = std::max(own->most_ids, count);
  }

  std::map<std::string, Role> roles() const {
    std::map<std::string, Role> roles;
    if (has_importance_) roles[kImportance] = Role::kWeight;
    for (const auto& [name, own] : namespaces_) {
      const bool is_bag = own.valued.size() > kMostValued;
      if (is_bag || own.most_ids > 0) roles[name] = is_bag || own.most_ids > 1 ? Role::kMulti : Role::kSparse;
      for (const auto& [column, numbers] : own.valued) {
        if (!is_bag) roles[column] = numbers > 0 ? Role::kDense : Role::kSparse;
      }
    }
    return roles;
  }

 private:
  /// A namespace with values for more names than this is a bag of words, not a record of quantities.
  static constexpr std::size_t kMostValued = 512;

  /// What the first rows show of one namespace: which features have values, and the most ids in a row.
  struct Namespace {
    /// This counts, for each column, how many more of its values are numbers than text.
    std::map<std::string, std::int64_t, std::less<>> valued;
    std::size_t most_ids = 0;
  };

  FeatureScanner features_;
  std::map<std::string, Namespace, std::less<>> namespaces_;
  std::size_t columns_ = 0;
  bool has_importance_ = false;
};

/// The layout of a Vowpal Wabbit file: a column for the ids of each namespace, and one for each feature that has
/// values.
class VowpalWabbitFormat final : public TextFormat {
 public:
  VowpalWabbitFormat(TextFile& file, const FormatHints& hints)
      : needs_label_(hints.plan != nullptr && hints.plan->with_label) {
    const bool follows_plan = hints.plan != nullptr && has_vowpal_columns(hints.expected_names);
    const std::map<std::string, Role> roles =
        follows_plan ? trained_roles(hints.plan->schema) : find_roles(file, hints);
    sample = {.origin = file.name(), .is_keyed = true};
    add_column("label", Role::kLabel);
    add_column("tag", Role::kIgnored);
    for (const auto& [name, role] : roles) add_column(name, role);
    if (const auto found = columns_.find(kImportance); found != columns_.end()) importance_ = found->second;
    TextChunk text = first_chunk(file, cut_at_line);
    sample_cells(*this, text, hints);
    unknown_ = hints.unknown;
  }

  std::unique_ptr<RecordReader> make_reader() const override { return std::make_unique<RowReader>(*this); }

 private:
  /// Parses each line of a chunk of Vowpal Wabbit's format into one cell for each column.
  class RowReader final : public LineReader {
   public:
    explicit RowReader(const VowpalWabbitFormat& format)
        : format_(format), unknown_(format.unknown_), lists_(format.roles_.size()) {}

    std::span<const std::string_view> cells() override {
      const Example example(text_);
      cells_ = format_.absent_;
      made_.clear();
      read_head(example);
      for (const std::size_t list : format_.sample.lists) lists_[list].assign(1, '[');
      std::size_t count = 0;
      for (features_.reset(example.namespaces); features_.next_namespace();) {
        const std::optional<std::size_t> ids = format_.find(features_.ids_column());
        while (features_.next_feature()) {
          if (++count > kMostColumns)
            throw CellError(fmt::format("the row has over {} features.", with_commas(kMostColumns)));
          const std::optional<std::size_t> own = format_.find(features_.own_column());
          own ? add_value(*own) : add_id(ids);
        }
      }
      for (const std::size_t list : format_.sample.lists) cells_[list] = lists_[list] += ']';
      return cells_;
    }

   private:
    void read_head(const Example& example) {
      const auto [label, importance] = example.label_and_importance();
      if (format_.needs_label_ && label.empty() && !example.is_tag_quoted && parse_number(example.tag)) {
        throw CellError(fmt::format(
            R"(the row has no label: to Vowpal Wabbit, {} is a tag because it touches the "|". Put a space between.)",
            in_quotes(example.tag)));
      }
      cells_[0] = label;
      cells_[1] = example.tag;
      if (importance.empty()) return;
      if (format_.importance_) {
        cells_[*format_.importance_] = importance;
      } else if (format_.needs_label_ && parse_number(importance) != 1) {
        unknown_.add(kImportance);
      }
    }

    bool is_filled(std::size_t column) const { return cells_[column].data() != format_.absent_[column].data(); }

    void add_value(std::size_t column) {
      const std::string_view value = features_.value.empty() ? "1" : features_.value;
      if (format_.roles_[column] != Role::kDense || !features_.number) return add_text(column, value);
      // Vowpal Wabbit adds up the values of a feature that repeats.
      const double before = is_filled(column) ? parse_number(cells_[column]).value_or(NAN) : 0;
      const bool is_plain = before == 0 && features_.scale == 1;
      cells_[column] =
          is_plain ? value : made_.emplace_back(fmt::to_string(before + *features_.number * features_.scale));
    }

    void add_id(std::optional<std::size_t> column) {
      const std::optional<double> number = features_.number;
      if (number == 0) return;
      if (column && format_.roles_[*column] == Role::kMulti)
        return add_to_bag(lists_[*column], number ? features_.name() : features_.word, number.value_or(1));
      if (column && number == 1) return add_text(*column, features_.word.substr(0, features_.word.find(':')));
      if (column && format_.roles_[*column] == Role::kIgnored) return;
      unknown_.add(number == 1 ? features_.ids_column() : features_.own_column());
    }

    void add_text(std::size_t column, std::string_view text) {
      const Role role = format_.roles_[column];
      if (role == Role::kMulti) return add_to_list(lists_[column], text, true);
      if (is_filled(column) && role != Role::kIgnored) {
        throw CellError(
            format_message("the row has several ids for column {}, but the training data began with one at most. Train "
                           "with {--multi} for that column.",
                           in_quotes(format_.sample.names[column])));
      }
      cells_[column] = text;
    }

    const VowpalWabbitFormat& format_;
    UnknownNames::Local unknown_;
    FeatureScanner features_;
    std::vector<std::string_view> cells_;
    std::vector<std::string> lists_;  ///< Each column has one list.
    std::deque<std::string> made_;    ///< These cells are not in the line as they are.
  };

  static std::map<std::string, Role> find_roles(TextFile& file, const FormatHints& hints) {
    VowpalSurvey survey;
    TextChunk text = survey_columns(file, hints, [&](std::string_view line) { return survey.note_values(line); });
    for_each_line(text, [&](std::string_view line) {
      survey.note_ids(line);
      return true;
    });
    std::map<std::string, Role> roles = survey.roles();
    for (const std::string& name : hints.options.names) {
      const Role role = name.find('.') != std::string::npos ? Role::kDense : Role::kMulti;
      roles.emplace(name, name == kImportance ? Role::kWeight : role);
    }
    return roles;
  }

  static std::map<std::string, Role> trained_roles(const Schema& schema) {
    std::map<std::string, Role> roles;
    for (const Column& column : schema.columns) {
      if (column.origin == Column::Origin::kFile) roles[column.name] = column.role;
    }
    return roles;
  }

  void add_column(const std::string& name, Role role) {
    const std::size_t column = sample.names.size();
    if (!columns_.emplace(name, column).second) return;
    sample.names.push_back(name);
    sample.known_roles[column] = role;
    if (role == Role::kMulti) sample.lists.insert(column);
    roles_.push_back(role);
    absent_.emplace_back(name == kImportance ? "1" : role == Role::kDense ? "0" : "");
  }

  std::optional<std::size_t> find(std::string_view name) const {
    const auto found = columns_.find(name);
    return found == columns_.end() ? std::nullopt : std::optional(found->second);
  }

  bool needs_label_;
  ColumnsByName columns_;
  std::vector<Role> roles_;
  std::vector<std::string_view> absent_;  ///< These are the cells of a row without features.
  std::optional<std::size_t> importance_;
  UnknownNames* unknown_ = nullptr;
};

/// A row of cells with bars between them has spaces around all of its bars, or around none. A line of Vowpal Wabbit has
/// a space before a bar and a name after it.
bool is_spelled_like_example(std::string_view line, bool is_expected) {
  if (line.find('|') == std::string_view::npos) return false;
  const Example example(line);
  const std::string_view body = example.namespaces;
  // Labels that Shoal does not read count too, so that the refusal names the format.
  if (example.head != "shared" && example.head.find_first_not_of("0123456789+-.,:eE \t") != std::string_view::npos)
    return false;
  std::size_t bars = 0;
  std::size_t named = 0;
  std::size_t later_after_space = 0;
  std::size_t words = 0;
  bool has_value = false;
  for (std::size_t at = 0; (at = body.find('|', at)) != std::string_view::npos; ++at, ++bars) {
    named += at + 1 < body.size() && !is_word_gap(body[at + 1]) ? 1 : 0;
    later_after_space += at > 0 && body[at - 1] == ' ' ? 1 : 0;
  }
  for (std::string_view rest = body, word; !(word = take_word(rest)).empty(); ++words) {
    const std::size_t colon = word.find(':');
    has_value |= words > 0 && colon != std::string_view::npos && parse_number(word.substr(colon + 1)) &&
                 (!example.touches_bar || !is_digit(word[0]));
  }
  const bool are_later_apart = later_after_space == bars - 1;
  if (example.touches_bar && !example.is_tag_quoted) {
    if (line.substr(0, line.find('|')).find_first_of(",;\t") != std::string_view::npos) return false;
    return are_later_apart && (has_value || (bars > 1 && named > 0) || (is_expected && words > 1));
  }
  if (example.is_tag_quoted && (is_expected || words > 1)) return true;
  if (named == 0) return bars == 1 && (is_expected || words > 2 || has_value);
  return is_expected || (words > 1 && (!example.head.empty() || are_later_apart));
}

}  // namespace

bool looks_like_vowpal_wabbit(std::string_view start, const FormatHints& hints) {
  const std::vector<std::string_view> lines = first_lines_of(start);
  const bool is_expected = expects_vowpal_wabbit(hints);
  const auto fits = [&](std::string_view line) { return is_spelled_like_example(line, is_expected); };
  // A first line that has a bar and does not fit is a header.
  if (lines.empty() || (lines[0].find('|') != std::string_view::npos && !fits(lines[0]) &&
                        std::ranges::none_of(lines[0].substr(0, lines[0].find('|')), is_digit)))
    return false;
  return 2 * std::ranges::count_if(lines, fits) > std::ssize(lines);
}

std::unique_ptr<TextFormat> vowpal_wabbit_format(TextFile& file, const FormatHints& hints) {
  return std::make_unique<VowpalWabbitFormat>(file, hints);
}

}  // namespace shoal
