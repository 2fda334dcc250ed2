#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/checks.h"
#include "data/cells.h"

namespace shoal::cli {

using Names = std::vector<std::string>;

template <typename T>
struct Plain {
  using Type = T;
};
template <typename T>
struct Plain<std::optional<T>> {
  using Type = T;
};

/// Stricter than CLI11, which reads 010 as 8 and wraps -1 round to a huge seed.
template <typename T>
T to_number(const std::string& flag, const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error != std::errc::result_out_of_range, flag, "within range", in_quotes(text));
  const char* kind = std::is_unsigned_v<T>   ? "a whole number, 0 or more"
                     : std::is_integral_v<T> ? "a whole number"
                                             : "a number";
  require(error == std::errc() && end == text.data() + text.size(), flag, kind, in_quotes(text));
  return value;
}

inline Names split_list(std::string_view text, char separator = ',') {
  Names items;
  for (std::size_t at = 0; at <= text.size();) {
    const std::size_t end = std::min(text.find(separator, at), text.size());
    if (const std::string_view item = trim(text.substr(at, end - at)); !item.empty()) items.emplace_back(item);
    at = end + 1;
  }
  return items;
}

/// Declares the options of one command.
class Flags {
 public:
  Flags(CLI::App& program, const std::string& name, const std::string& summary, const std::string& examples)
      : command_(program.add_subcommand(name, summary)) {
    command_->footer(examples);
  }

  CLI::App& command() const { return *command_; }
  /// The heading under which the next options are listed.
  void group(std::string name) { group_ = std::move(name); }

  CLI::Option* custom(const std::string& flag, const std::string& value_name, const std::string& help,
                      const std::function<void(const std::string&)>& set) const {
    return command_->add_option_function<std::string>(flag, set, help)
        ->option_text(value_name)
        ->group(group_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  template <typename T>
  CLI::Option* number(const std::string& flag, const std::string& value_name, T& target, std::string help) const {
    if constexpr (std::is_arithmetic_v<T>) help += fmt::format(" [{}]", target);
    return custom(flag, value_name, help, [flag, &target](const std::string& text) {
      target = to_number<typename Plain<T>::Type>(flag, text);
    });
  }

  CLI::Option* text(const std::string& flag, const std::string& value_name, std::string& target,
                    std::string help) const {
    if (!target.empty()) help += fmt::format(" [{}]", target);
    return custom(flag, value_name, help, [flag, &target](const std::string& value) {
      if (value.empty()) throw InputError(flag + " cannot be empty.");
      target = value;
    });
  }

  /// Items separated by commas. If the flag is repeated, its lists are joined.
  void list(const std::string& flag, const std::string& value_name, Names& target, const std::string& help) const {
    custom(flag, value_name, help, [&target](const std::string& value) { target = split_list(value); })
        ->delimiter(',')
        ->multi_option_policy(CLI::MultiOptionPolicy::Join);
  }

  /// It is set each time that it is given, in the order of all such flags.
  void repeated(const std::string& flag, const std::string& value_name, const std::string& help,
                const std::function<void(const std::string&)>& add) const {
    custom(flag, value_name, help, add)->trigger_on_parse();
  }

  CLI::Option* paths(const std::string& name, Names& target, const std::string& help) const {
    return command_->add_option(name, target, help)->group(group_);
  }

  void toggle(const std::string& flag, const std::string& help, const std::function<void()>& set) const {
    command_->add_flag_callback(flag, set, help)->group(group_);
  }

 private:
  CLI::App* command_;
  std::string group_ = "Options";
};

}  // namespace shoal::cli
