#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "api/flag_values.h"
#include "base/checks.h"
#include "base/text.h"
#include "options/option.h"

namespace shoal::cli {

using Names = std::vector<std::string>;

/// Adds one subcommand to the program, and declares its flags. Parsing writes to the members that the flags were
/// declared with, so those must outlive it. The help shows each member's present value as its default.
class Flags {
 public:
  Flags(CLI::App& program, const std::string& name, const std::string& summary, const std::string& examples);

  CLI::App& command() const { return *command_; }
  /// Sets the heading under which the help lists the next flags.
  void set_heading(std::string heading) { heading_ = std::move(heading); }

  /// Declares the flags of a section of the option table, under its heading, but for the one named `left_out`.
  void add_section(Option::Section section, TrainOptions& options, std::string_view left_out = "");
  /// Declares one flag of the option table.
  void add_from_table(std::string_view flag, TrainOptions& options) const;

  /// Declares a flag that only this command has. The type of `target` decides how the value is read.
  CLI::Option* add(const std::string& flag, const std::string& value_name, MemberPointer target,
                   const std::string& help) const;
  /// Declares a flag that takes one path or several.
  void add_paths(const std::string& flag, const std::string& value_name, Names& paths, const std::string& help) const;
  /// Declares a flag whose value `read` takes. Only the last value counts, unless the flag `is_repeated`.
  CLI::Option* add_custom(const std::string& flag, const std::string& value_name, const std::string& help,
                          const std::function<void(const std::string&)>& read, bool is_repeated = false) const;

 private:
  CLI::Option* declare(const Option& option, MemberPointer target) const;

  CLI::App* command_;
  std::string heading_ = "Options";
};

/// Returns the arguments without the `switches`, and without the flags that are `valued` and their values.
Names without_flags(const Names& arguments, const std::set<std::string>& valued, const std::set<std::string>& switches);

}  // namespace shoal::cli
