#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

/// Says which values a label has, and so which loss and metrics. All but the last are the choices of `--task`.
enum class Task : std::uint8_t {
  kBinary,
  kRegression,
  kMulticlass,  ///< An encoded label is the position of its class.
  kSoftBinary,  ///< A label is a probability, from 0 to 1.
  kCustom,      ///< A label is any number, to which the loss of a user's module gives its meaning.
};

std::string_view task_name(Task task);
/// Throws an `InputError` if there is no such task.
Task task_named(std::string_view name);

/// Returns whether a model's output for the task is the logit of one probability.
constexpr bool has_logit(Task task) { return task == Task::kBinary || task == Task::kSoftBinary; }

/// Describes one of the labels that a model predicts.
struct Label {
  static constexpr std::size_t kMostClasses = 1000;
  /// As the word for 0, this stands for every value but the word for 1.
  static constexpr std::string_view kAnyOther = "*";

  /// Returns how many outputs a model gives for the label.
  std::size_t outputs() const { return task == Task::kMulticlass ? classes.size() : 1; }
  /// Changes the task, and reads the given classes for it. Throws an `InputError` if they do not suit it.
  void set_task(Task wanted);

  std::string name;  ///< This is the name of the label's column.
  Task task = Task::kBinary;
  /// These are the words for 0 and 1, if a binary label has words. A multi-class label has all its classes here, once
  /// they have been found.
  std::vector<std::string> classes{};
  float weight = 1;                          ///< The label's loss is multiplied by this.
  std::vector<std::string> given_classes{};  ///< An option named these. They are not stored.
};

/// Gives the labels the tasks of a list such as "binary,regression". A single task applies to all.
void set_tasks(std::vector<Label>& labels, std::string_view tasks);

/// Makes the labels binary or any numbers, as the loss of a user's module needs. Their words stay. So do multi-class
/// labels, and soft ones if binary labels are expected.
void expect_binary(std::vector<Label>& labels, bool are_binary);

/// Gives the labels their weights, unless `weights` is empty.
void set_weights(std::vector<Label>& labels, const std::vector<double>& weights);

/// Deals the entries of `--classes` to the labels, whose tasks are not yet known. An entry such as "kind=a" starts the
/// classes of the label "kind".
void give_classes(std::vector<Label>& labels, const std::vector<std::string>& entries);

/// Returns whether there is one label that is a single number, as in all models up to format 4.
bool is_one_plain_label(const std::vector<Label>& labels);

}  // namespace shoal
