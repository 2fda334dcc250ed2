#include "api/flag_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "base/memory.h"
#include "base/text.h"
#include "optim/optimizer.h"
#include "options/table.h"

namespace shoal {
namespace {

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

void read_value(const Option& /*option*/, const std::string& text, std::vector<std::string>& target) {
  target = split_list(text);
}

void read_value(const Option& option, const std::string& text, std::vector<int>& sizes) {
  sizes.clear();
  for (const std::string& size : split_list(text)) sizes.push_back(to_number<int>("each size in " + option.flag, size));
}

void read_value(const Option& option, const std::string& text, std::vector<double>& numbers) {
  numbers.clear();
  for (const std::string& item : split_list(text)) numbers.push_back(to_number<double>("each of " + option.flag, item));
  if (numbers.empty()) throw InputError(option.flag + " cannot be empty.");
}

void read_value(const Option& /*option*/, const std::string& text, std::vector<std::vector<std::string>>& groups) {
  groups.push_back(split_list(text));
}

/// Reads numbers for columns, such as "user=32,city=4".
void read_value(const Option& option, const std::string& text, std::map<std::string, int>& numbers) {
  const std::vector<std::string> items = split_list(text);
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
  const std::vector<std::string> columns = split_list(text.substr(0, equals));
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

}  // namespace

void read_flag(const Option& option, const std::string& text, MemberPointer target) {
  const bool is_on = !option.flag.starts_with("--no-");
  if (!option.value_name.empty()) {
    std::visit([&](auto* member) { read_value(option, text, *member); }, target);
  } else if (std::holds_alternative<bool*>(target)) {
    *std::get<bool*>(target) = is_on;
  } else {
    *std::get<std::optional<bool>*>(target) = is_on;
  }
}

void apply_flags(const FlagValues& flags, TrainOptions& options) {
  for (const Option& option : option_table()) {
    if (flags.contains(option.flag)) read_flag(option, flags.at(option.flag), option.member(options));
  }
}

std::string format_flags(const FlagValues& flags) {
  std::vector<std::string> words;
  for (const Option& option : option_table()) {
    if (!flags.contains(option.flag)) continue;
    words.push_back(option.flag);
    if (!option.value_name.empty()) words.push_back(flags.at(option.flag));
  }
  return fmt::to_string(fmt::join(words, " "));
}

FlagValues parse_flags(std::string_view line) {
  FlagValues flags;
  std::string flag;
  for (const std::string& word : split_list(line, ' ')) {
    if (word.starts_with("--")) flag = word;
    flags[flag] = word == flag ? "" : word;
  }
  return flags;
}

std::vector<std::string> without_common_flags(const std::vector<std::string>& lines) {
  std::vector<std::string> result;
  for (const std::string& line : lines) {
    FlagValues own = parse_flags(line);
    std::erase_if(own, [&](const auto& flag) {
      return std::ranges::all_of(
          lines, [&](const std::string& each) { return std::ranges::count(parse_flags(each), flag) > 0; });
    });
    result.push_back(format_flags(own));
  }
  return result;
}

}  // namespace shoal
