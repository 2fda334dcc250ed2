#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/text.h"
#include "shoal/error.h"

// Checks of options. Each throws an `InputError` that names the option.

namespace shoal {

/// `requirement` completes "must be".
template <typename T>
void require(bool holds, std::string_view option, std::string_view requirement, T value) {
  if (!holds) throw InputError(fmt::format("{} must be {}, but is {}.", option, requirement, value));
}

template <typename T>
void require_between(std::string_view option, T value, std::type_identity_t<T> least, std::type_identity_t<T> most) {
  require(value >= least, option, fmt::format("at least {}", least), value);
  require(value <= most, option, fmt::format("at most {}", most), value);
}

/// Returns the position of `value` among `choices`.
inline std::size_t require_choice(std::string_view option, std::string_view value,
                                  const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  throw InputError(fmt::format("{} must be {}{}, but is {}.{}", option, choices.size() > 1 ? "one of " : "",
                               listed(choices), in_quotes(value), suggestion(value, choices)));
}

}  // namespace shoal
