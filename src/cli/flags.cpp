#include "cli/flags.h"

#include <algorithm>
#include <map>
#include <optional>
#include <type_traits>
#include <variant>

#include "base/memory.h"
#include "optim/optimizer.h"
#include "options/table.h"

namespace shoal::cli {
namespace {

template <typename... Types>
bool points_to(MemberPointer pointer) {
  return (std::holds_alternative<Types*>(pointer) || ...);
}

// Each overload of `read_value` sets a member of its type from the text that follows the option's flag.

/// Reads a number, or the name of a choice.
template <typename T>
void read_value(const Option& option, const std::string& text, T& target) {
  if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    target = static_cast<T>(require_choice(option.flag, text, option.choices));
  } else if (option.syntax == Option::Syntax::kByteSize) {
    target = static_cast<T>(parse_bytes(option.flag, text));
  } else {
    target = to_number<T>(option.flag, text);
  }
}

void read_value(const Option& option, const std::string& text, char& target) {
  const bool is_tab = text == "tab" || text == "\\t";
  require(is_tab || text.size() == 1, option.flag,
          option.constraints.empty() ? "one character or \"tab\"" : option.constraints[0].requirement, in_quotes(text));
  target = is_tab ? '\t' : text[0];
}

template <typename T>
void read_value(const Option& option, const std::string& text, std::optional<T>& target) {
  if (option.syntax == Option::Syntax::kLimit && text == "none") return target.reset();
  read_value(option, text, target.emplace());
}

void read_value(const Option& option, const std::string& text, std::string& target) {
  if (text.empty()) throw InputError(option.flag + " cannot be empty.");
  target = text;
}

void read_value(const Option& /*option*/, const std::string& text, Names& target) { target = split_list(text); }

void read_value(const Option& option, const std::string& text, std::vector<int>& sizes) {
  sizes.clear();
  for (const std::string& size : split_list(text)) sizes.push_back(to_number<int>("each size in " + option.flag, size));
}

void read_value(const Option& option, const std::string& text, std::vector<double>& numbers) {
  numbers.clear();
  for (const std::string& item : split_list(text)) numbers.push_back(to_number<double>("each of " + option.flag, item));
  if (numbers.empty()) throw InputError(option.flag + " cannot be empty.");
}

void read_value(const Option& /*option*/, const std::string& text, std::vector<Names>& groups) {
  groups.push_back(split_list(text));
}

/// Reads numbers for columns, such as "user=32,city=4".
void read_value(const Option& option, const std::string& text, std::map<std::string, int>& numbers) {
  const Names items = split_list(text);
  require(!items.empty(), option.flag, option.value_name, in_quotes(text));
  for (const std::string& item : items) {
    const std::size_t equals = item.rfind('=');
    require(equals != std::string::npos && equals > 0, "each item in " + option.flag, option.value_name,
            in_quotes(item));
    numbers[item.substr(0, equals)] = to_number<int>("each N in " + option.flag, item.substr(equals + 1));
  }
}

/// Reads a step such as "price,age=16". The flag names its kind.
void read_value(const Option& option, const std::string& text, std::vector<StepOptions>& steps) {
  const std::size_t equals = std::min(text.rfind('='), text.size());
  const Names columns = split_list(text.substr(0, equals));
  require(!columns.empty(), option.flag, "a list of columns", in_quotes(text));
  steps.push_back({option.flag.substr(2), columns, text.substr(std::min(equals + 1, text.size()))});
}

void read_value(const Option& option, const std::string& text, std::vector<VectorOptions>& vectors) {
  const std::size_t equals = text.find('=');
  require(!text.empty() && equals > 0 && equals < text.size() - 1, option.flag, option.value_name, in_quotes(text));
  vectors.push_back({text.substr(0, equals), text.substr(equals + 1)});
}

/// Reads an optimizer such as "sgd:momentum=0.9,nesterov".
void read_value(const Option& option, const std::string& text, OptimizerOptions& optimizer) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  optimizer = optimizer_named(option.flag, text.substr(0, colon));
  for (const std::string& item : split_list(text.substr(std::min(colon + 1, text.size())))) {
    const std::size_t equals = item.find('=');
    const std::string name = item.substr(0, equals);
    const bool has_number = equals != std::string::npos;
    require(has_number || name == "nesterov", "each setting in " + option.flag, "NAME=NUMBER", in_quotes(item));
    set_setting(optimizer, name,
                has_number ? to_number<double>(printable(name) + " in " + option.flag, item.substr(equals + 1)) : 1);
  }
}

/// Reads "N" or "MIN:MAX".
void read_workers(const Option& option, const std::string& text, TrainOptions& options) {
  const std::size_t colon = text.find(':');
  options.resources.workers = to_number<int>(option.flag, text.substr(colon + 1));
  if (colon != std::string::npos) options.recovery.min_workers = to_number<int>(option.flag, text.substr(0, colon));
}

void set_switch(MemberPointer target, bool value) {
  if (points_to<bool>(target)) {
    *std::get<bool*>(target) = value;
  } else {
    *std::get<std::optional<bool>*>(target) = value;
  }
}

std::string help_with_default(const Option& option, MemberPointer target) {
  const std::string value = option.text_of(target);
  return value.empty() ? option.help : fmt::format("{} [{}]", option.help, value);
}

}  // namespace

Flags::Flags(CLI::App& program, const std::string& name, const std::string& summary, const std::string& examples)
    : command_(program.add_subcommand(name, summary)) {
  command_->footer(examples);
}

void Flags::add_section(Option::Section section, TrainOptions& options, std::string_view left_out) {
  for (const Option& option : option_table()) {
    if (option.section != section || option.flag.empty() || option.flag == left_out) continue;
    set_heading(option.heading);
    add_from_table(option.flag, options);
  }
}

void Flags::add_from_table(std::string_view flag, TrainOptions& options) const {
  const Option& option = *find_option(flag);
  const MemberPointer target = option.member(options);
  CLI::Option* declared =
      option.syntax == Option::Syntax::kWorkers
          ? add_custom(option.flag, option.value_name, help_with_default(option, target),
                       [&option, &options](const std::string& text) { read_workers(option, text, options); })
          : declare(option, target);
  if (declared->get_positional()) declared->required();
}

CLI::Option* Flags::add(const std::string& flag, const std::string& value_name, MemberPointer target,
                        const std::string& help) const {
  return declare({.flag = flag, .value_name = value_name, .help = help}, target);
}

CLI::Option* Flags::add_custom(const std::string& flag, const std::string& value_name, const std::string& help,
                               const std::function<void(const std::string&)>& read, bool is_repeated) const {
  return command_->add_option_function<std::string>(flag, read, help)
      ->option_text(value_name)
      ->group(heading_)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->trigger_on_parse(is_repeated);
}

CLI::Option* Flags::declare(const Option& option, MemberPointer target) const {
  if (option.value_name.empty()) {
    const bool value = !option.flag.starts_with("--no-");
    return command_
        ->add_flag_callback(
            option.flag, [=] { set_switch(target, value); }, option.help)
        ->group(heading_);
  }
  if (option.syntax == Option::Syntax::kPaths) {
    return command_->add_option(option.flag, *std::get<Names*>(target), option.help)
        ->group(heading_)
        ->option_text(option.value_name);
  }
  const auto read = [option, target](const std::string& text) {
    std::visit([&](auto* member) { read_value(option, text, *member); }, target);
  };
  // These flags add an item each time that they are given, in the order of the command line.
  const bool is_repeated =
      points_to<std::vector<Names>, std::vector<StepOptions>, std::vector<VectorOptions>, std::map<std::string, int>>(
          target);
  CLI::Option* declared =
      add_custom(option.flag, option.value_name, help_with_default(option, target), read, is_repeated);
  // The lists of a flag that is given twice are joined.
  if (points_to<Names>(target)) declared->delimiter(',')->multi_option_policy(CLI::MultiOptionPolicy::Join);
  return declared;
}

}  // namespace shoal::cli
