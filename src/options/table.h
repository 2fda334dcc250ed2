#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "options/option.h"

// The table of all options of training. The flags, the bindings, Python's arguments, the stored settings, the checks of
// a resumed run and of a warm start, and the reference all come from it.

namespace shoal {

/// This value of `--model` is not in the catalog. It chooses the options of the model `kAutoBaseModel`.
constexpr std::string_view kAutoModel = "auto";
constexpr std::string_view kAutoBaseModel = "deepfm";

/// Returns the options in the order of the help.
const std::vector<Option>& option_table();

/// Returns the option that has this flag, or null.
const Option* find_option(std::string_view flag);

/// Returns the names that an option may have.
const std::vector<std::string>& choices_of(std::string_view flag);
/// Returns the position of `name` among the option's choices, or throws an `InputError`.
std::size_t choice_index(std::string_view flag, std::string_view name);

}  // namespace shoal
