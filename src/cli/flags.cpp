#include "cli/flags.h"

#include <algorithm>
#include <map>
#include <variant>

#include "options/table.h"

namespace shoal::cli {
namespace {

template <typename... Types>
bool points_to(MemberPointer pointer) {
  return (std::holds_alternative<Types*>(pointer) || ...);
}

/// Reads "N" or "MIN:MAX".
void read_workers(const Option& option, const std::string& text, TrainOptions& options) {
  const std::size_t colon = text.find(':');
  options.resources.workers = to_number<int>(option.flag, text.substr(colon + 1));
  if (colon != std::string::npos) options.recovery.min_workers = to_number<int>(option.flag, text.substr(0, colon));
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

void Flags::add_paths(const std::string& flag, const std::string& value_name, Names& paths,
                      const std::string& help) const {
  declare({.flag = flag, .value_name = value_name, .help = help, .syntax = Option::Syntax::kPaths}, &paths);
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
    return command_
        ->add_flag_callback(
            option.flag, [=] { read_flag(option, "", target); }, option.help)
        ->group(heading_);
  }
  if (option.syntax == Option::Syntax::kPaths) {
    return command_->add_option(option.flag, *std::get<Names*>(target), option.help)
        ->group(heading_)
        ->option_text(option.value_name);
  }
  const auto read = [option, target](const std::string& text) { read_flag(option, text, target); };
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

Names without_flags(const Names& arguments, const std::set<std::string>& valued,
                    const std::set<std::string>& switches) {
  Names kept;
  bool are_paths = false;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const std::string flag = word.substr(0, word.find('='));
    are_paths |= word == "--";
    if (!are_paths && valued.contains(flag)) {
      i += flag == word ? 1 : 0;
    } else if (are_paths || !switches.contains(word)) {
      kept.push_back(word);
    }
  }
  return kept;
}

}  // namespace shoal::cli
