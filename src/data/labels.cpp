#include "data/labels.h"

#include <algorithm>
#include <set>

#include "base/checks.h"
#include "base/messages.h"
#include "base/utf8.h"
#include "data/cells.h"
#include "options/table.h"

namespace shoal {
namespace {

constexpr std::string_view kCustomTask = "custom";

std::vector<std::string> binary_classes(const std::vector<std::string>& given) {
  std::vector<std::string> classes;
  classes.reserve(given.size());
  for (const std::string& word : given) classes.push_back(lower(canonical_id(bare_word(trim(to_utf8(word))))));
  require(classes.size() == 2 && classes[0] != classes[1] && !classes[0].empty() && !classes[1].empty(), "--classes",
          "two labels, for 0 and for 1", in_quotes(listed(given)));
  return classes;
}

std::vector<std::string> multiple_classes(const std::vector<std::string>& given) {
  std::vector<std::string> classes;
  classes.reserve(given.size());
  for (const std::string& word : given) classes.emplace_back(canonical_id(trim(to_utf8(word))));
  const std::set<std::string> distinct(classes.begin(), classes.end());
  require(distinct.size() == classes.size() && !distinct.contains("") && classes.size() >= 2 &&
              classes.size() <= Label::kMostClasses,
          "--classes", fmt::format("from 2 to {} different classes", with_commas(Label::kMostClasses)),
          in_quotes(listed(given)));
  return classes;
}

[[noreturn]] void throw_wrong_count(std::string_view flag, std::size_t values, const std::vector<Label>& labels) {
  std::vector<std::string> names(labels.size());
  std::ranges::transform(labels, names.begin(), &Label::name);
  throw InputError(format_message("{} has {}, but there {} {}: {}. It needs one for each of {--label}.",
                                  Message::option(flag), counted(values, "value"), labels.size() == 1 ? "is" : "are",
                                  counted(labels.size(), "label"), listed(names)));
}

}  // namespace

std::string_view task_name(Task task) {
  return task == Task::kCustom ? kCustomTask : choices_of("--task").at(static_cast<std::size_t>(task));
}

Task task_named(std::string_view name) {
  return name == kCustomTask ? Task::kCustom : static_cast<Task>(choice_index("--task", name));
}

void Label::set_task(Task wanted) {
  const bool takes_classes = wanted != Task::kRegression && wanted != Task::kSoftBinary;
  if (!takes_classes && !given_classes.empty()) {
    throw InputError(format_message("{--classes} does not apply to the label {}, whose task is {}.", in_quotes(name),
                                    task_name(wanted)));
  }
  if (!given_classes.empty()) {
    classes = wanted == Task::kMulticlass ? multiple_classes(given_classes) : binary_classes(given_classes);
  } else if (!takes_classes || (wanted == Task::kMulticlass) != (task == Task::kMulticlass)) {
    classes.clear();
  }
  task = wanted;
}

void set_tasks(std::vector<Label>& labels, std::string_view tasks) {
  const std::vector<std::string> names = split_list(tasks);
  if (names.size() != 1 && !labels.empty() && names.size() != labels.size())
    throw_wrong_count("--task", names.size(), labels);
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i].set_task(task_named(names[i % names.size()]));
}

void expect_binary(std::vector<Label>& labels, bool are_binary) {
  for (Label& label : labels) {
    if (label.task == Task::kMulticlass || (are_binary && has_logit(label.task))) continue;
    label.task = are_binary ? Task::kBinary : Task::kCustom;
  }
}

void set_weights(std::vector<Label>& labels, const std::vector<double>& weights) {
  if (weights.empty() || labels.empty()) return;
  if (labels.size() == 1) {
    throw InputError(format_message(
        "{--label-weight} weighs several labels against each other, but there is one. To weigh rows, use {--weight}."));
  }
  if (weights.size() != labels.size()) throw_wrong_count("--label-weight", weights.size(), labels);
  if (std::ranges::max(weights) == 0) throw InputError(format_message("{--label-weight} cannot be 0 for all labels."));
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i].weight = static_cast<float>(weights[i]);
}

void give_classes(std::vector<Label>& labels, const std::vector<std::string>& entries) {
  Label* owner = labels.size() == 1 ? labels.data() : nullptr;
  for (std::string_view entry : entries) {
    const auto named = std::ranges::find_if(labels, [&](const Label& label) {
      return equal_ignoring_case(entry.substr(0, label.name.size() + 1), label.name + "=");
    });
    if (named != labels.end()) {
      owner = &*named;
      entry.remove_prefix(owner->name.size() + 1);
    }
    if (labels.empty()) return;
    if (owner == nullptr) {
      throw InputError(format_message("with several labels, {--classes} must say whose they are, as in {}, but is {}.",
                                      in_quotes(labels[0].name + "=no,yes"), in_quotes(listed(entries))));
    }
    owner->given_classes.emplace_back(entry);
  }
  for (Label& label : labels) label.set_task(label.given_classes.size() > 2 ? Task::kMulticlass : Task::kBinary);
}

bool is_one_plain_label(const std::vector<Label>& labels) {
  return labels.size() == 1 && labels[0].task != Task::kMulticlass && labels[0].task != Task::kSoftBinary;
}

}  // namespace shoal
