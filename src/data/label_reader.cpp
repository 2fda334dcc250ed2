#include "data/label_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/messages.h"
#include "data/localized_numbers.h"

namespace shoal {

LabelReader::LabelReader(const Schema& schema, const Label& label, bool may_be_missing)
    : label_(label),
      column_(*std::ranges::find(schema.columns, label.name, &Column::name)),
      missing_(schema.na),
      may_be_missing_(may_be_missing) {
  for (std::size_t i = 0; label.task == Task::kMulticlass && i < label.classes.size(); ++i)
    positions_.emplace(label.classes[i], i);
}

std::optional<std::size_t> LabelReader::find_class(std::string_view cell) const {
  if (label_.task == Task::kMulticlass) {
    const auto found = positions_.find(canonical_id(cell));
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }
  for (std::size_t value = 0; value < label_.classes.size(); ++value) {
    if (equal_ignoring_case(canonical_id(bare_word(cell)), label_.classes[value])) return value;
  }
  return std::nullopt;
}

std::optional<double> LabelReader::parse(std::string_view cell, char decimal) const {
  if (const std::vector<std::string>& classes = label_.classes; !classes.empty()) {
    if (label_.task == Task::kMulticlass) return std::nullopt;
    if (classes[0] == Label::kAnyOther) return missing_.contains(cell) ? std::nullopt : std::optional(0.0);
    // Beside words, 0 and 1 still have their meaning. Beside other numbers they could have any.
    if (parse_label(classes[0]) || parse_label(classes[1]) || parse_number(classes[0])) return std::nullopt;
  }
  if (const std::optional<int> value = parse_label(bare_word(cell))) return *value;
  return parse_localized(cell, decimal);
}

std::optional<float> LabelReader::read(std::string_view cell, char decimal) const {
  if (const std::optional<std::size_t> position = find_class(cell)) return static_cast<float>(*position);
  if (may_be_missing_ && missing_.contains(cell)) return NAN;
  const std::optional<double> value = parse(cell, decimal);
  if (!value) return std::nullopt;
  const bool fits = label_.task == Task::kBinary       ? *value == 0 || std::abs(*value) == 1
                    : label_.task == Task::kSoftBinary ? *value >= 0 && *value <= 1
                                                       : std::abs(*value) <= FLT_MAX;
  return fits ? std::optional(static_cast<float>(*value)) : std::nullopt;
}

Message LabelReader::fault(std::string_view cell, char decimal) const {
  const std::string start = fmt::format("the label in column {} is", in_quotes(label_.name));
  if (!may_be_missing_ && missing_.contains(cell))
    return start +
           format_message(" missing. Every row needs one. To leave such rows out, set {--on-bad-rows} to skip.");
  if (label_.task == Task::kMulticlass) {
    return format_message(
        "{} {}, which is not among the model's classes: {}. To leave such rows out, set {--on-bad-rows} to skip. To "
        "train a new model with more classes, list them all in {--classes}.",
        start, in_quotes(cell), listed(label_.classes));
  }
  // A `DataLoader` reads labels as any numbers, because it does not know their tasks.
  const Message for_words =
      label_.task == Task::kCustom
          ? format_message(
                " If it has more than two words, list them all in {--classes}, which a DataLoader takes in "
                "set_label_column.")
          : Message();
  if (!label_.classes.empty()) {
    return format_message("{} {}, but labels must be {} or {}.{}", start, in_quotes(cell), in_quotes(label_.classes[0]),
                          in_quotes(label_.classes[1]), for_words);
  }
  if (label_.task == Task::kSoftBinary)
    return fmt::format("{} {}, but a soft-binary label must be from 0 to 1.", start, in_quotes(cell));
  if (label_.task != Task::kBinary)
    return format_message("{} {}, which is neither binary nor a finite number.{}", start, in_quotes(cell), for_words);
  const std::optional<double> number = parse(cell, decimal);
  const Message other_task = number > 0 && number < 1
                                 ? format_message("To learn from probabilities, train with {--task} soft-binary.")
                                 : format_message("For more than two classes, train with {--task} multiclass.");
  return format_message(
      "{} {}, but labels must be binary: 0 and 1, -1 and 1, true and false, yes and no, or the two that "
      "{--classes} names.{} If another column is the label, name it with {--label}. {}",
      start, in_quotes(cell),
      number ? format_message(" To predict a number, train with {--task} regression.") : Message(), other_task);
}

}  // namespace shoal
