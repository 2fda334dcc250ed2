#include "data/step_kinds.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/checks.h"
#include "base/messages.h"
#include "data/cells.h"
#include "data/names.h"

namespace shoal {
namespace {

std::uint64_t to_size(const std::string& flag, const std::string& text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  require(error == std::errc() && end == text.data() + text.size() && size >= least && size <= most,
          "the number for " + Message::option(flag), fmt::format("a whole one from {} to {}", least, with_commas(most)),
          text.empty() ? "not given" : in_quotes(text));
  return size;
}

/// Adds the histories of a step's columns to them, because an item must have the same key in both.
void add_histories(const Schema& schema, StepOptions& step) {
  for (const History& history : schema.histories) {
    const bool has_item = std::ranges::count(step.columns, history.item) > 0;
    const bool has_list = std::ranges::count(step.columns, history.name) > 0;
    if (has_item && !has_list) step.columns.push_back(history.name);
    if (has_item || !has_list) continue;
    throw InputError(format_message("{}: the history {} has the ids of column {}. Name that column.",
                                    Message::option("--" + step.name), in_quotes(history.name),
                                    in_quotes(history.item)));
  }
}

}  // namespace

const std::vector<std::string>& step_names() {
  static const std::vector<std::string> names = {"impute",  "log",        "standardize", "min-max",
                                                 "buckets", "vocabulary", "hash",        "cross"};
  return names;
}

StepSpec::StepSpec(const StepOptions& options)
    : kind(static_cast<StepKind>(require_choice("a step of preprocessing", options.name, step_names()))) {
  constexpr std::uint64_t kMost = INT32_MAX;
  const std::string flag = "--" + options.name;
  const std::string& argument = options.argument;
  if (kind == StepKind::kImpute) {
    const double number = parse_number(argument).value_or(NAN);
    fill = argument == "median" ? Fill::kMedian : argument.empty() || argument == "mean" ? Fill::kMean : Fill::kValue;
    require(fill != Fill::kValue || std::abs(number) < 1e38, format_message("the value for {--impute}"),
            "mean, median or a number", in_quotes(argument));
    value = static_cast<float>(number);
  }
  if (scales() && !argument.empty()) throw InputError(format_message("{} takes only columns.", Message::option(flag)));
  if (kind == StepKind::kBuckets) size = argument.empty() ? 16 : to_size(flag, argument, 2, 4096);
  if (kind == StepKind::kVocabulary) size = argument.empty() ? 2 : to_size(flag, argument, 1, kMost);
  if (kind == StepKind::kHash || (kind == StepKind::kCross && !argument.empty()))
    size = to_size(flag, argument, 1, kMost);
  if (kind == StepKind::kCross)
    require(options.columns.size() >= 2, flag, "two columns or more", options.columns.size());
}

std::vector<std::string> made_columns(const StepOptions& step) {
  const StepKind kind = StepSpec(step).kind;
  if (kind == StepKind::kCross) return {fmt::format("{}", fmt::join(step.columns, "+"))};
  std::vector<std::string> names = kind == StepKind::kBuckets ? step.columns : std::vector<std::string>();
  for (std::string& name : names) name += ".bucket";
  return names;
}

void add_step(Schema& schema, StepOptions step) {
  const StepSpec spec(step);
  const std::vector<std::string> choices = spec.takes_ids() ? schema.field_names() : schema.names(Role::kDense);
  const std::vector<Field> fields = schema.fields();
  const NameIndex index(choices);
  std::vector<std::string> exact = step.columns.empty() ? choices : std::vector<std::string>();
  for (const std::string& name : step.columns) {
    const std::size_t before = exact.size();
    const std::optional<std::size_t> found = index.find(name);
    if (found) exact.push_back(choices[*found]);
    for (VectorElement element{name}; !found && index.find(element.column()); ++element.index)
      exact.push_back(choices[*index.find(element.column())]);
    if (exact.size() == before) {
      throw InputError(format_message("{}: there is no {} column {}.{} {}", Message::option("--" + step.name),
                                      spec.takes_ids() ? "sparse" : "dense", in_quotes(name), suggestion(name, choices),
                                      choices.empty() ? "There are none." : "They are " + listed(choices) + "."));
    }
    if (spec.kind == StepKind::kCross && found && fields[*found].is_list())
      throw InputError(format_message("{--cross}: column {} has several ids in a row.", in_quotes(name)));
  }
  if (std::set(exact.begin(), exact.end()).size() < exact.size())
    throw InputError(format_message("{}: a column is named twice.", Message::option("--" + step.name)));
  step.columns = std::move(exact);
  if (spec.kind == StepKind::kHash || spec.kind == StepKind::kVocabulary) add_histories(schema, step);
  const NameIndex taken(schema.names());
  for (std::string& name : made_columns(step)) {
    if (taken.find(name))
      throw InputError(
          format_message("{}: there is a column {} already.", Message::option("--" + step.name), in_quotes(name)));
    schema.columns.push_back({std::move(name), Role::kSparse, Column::Origin::kStep});
  }
  if (!step.columns.empty()) schema.steps.push_back(std::move(step));
}

}  // namespace shoal
