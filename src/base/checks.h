#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/messages.h"
#include "base/text.h"
#include "shoal/error.h"

// Checks of options and of the versions of stored formats. Each throws an `InputError` that names what is wrong.

namespace shoal {

/// What a check is about. A string is read as by `setting_name`, so a flag refers to its option.
struct CheckSubject : Message {
  // NOLINTBEGIN(google-explicit-constructor): callers pass a flag or a message as it is.
  CheckSubject(Message message) : Message(std::move(message)) {}
  template <std::convertible_to<std::string_view> Name>
  CheckSubject(const Name& name) : Message(setting_name(name)) {}
  // NOLINTEND(google-explicit-constructor)
};

/// `requirement` completes "must be".
template <typename T>
void require(bool holds, const CheckSubject& subject, const Message& requirement, const T& value) {
  if (!holds) throw InputError(format_message("{} must be {}, but is {}.", subject, requirement, value));
}

template <typename T>
void require_between(const CheckSubject& subject, T value, std::type_identity_t<T> least,
                     std::type_identity_t<T> most) {
  require(value >= least, subject, fmt::format("at least {}", least), value);
  require(value <= most, subject, fmt::format("at most {}", most), value);
}

/// Refuses what a later release stored. `what` is as in "run/model.json: the model".
[[noreturn]] inline void throw_later_format(std::string_view what, const auto& version, std::uint64_t newest,
                                            std::string_view remark = "") {
  throw InputError(fmt::format("{} has format version {}, and this Shoal reads up to {}. Upgrade Shoal.{}", what,
                               version, newest, remark));
}

/// Returns the position of `value` among `choices`.
inline std::size_t require_choice(const CheckSubject& subject, std::string_view value,
                                  const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  throw InputError(format_message("{} must be {}{}, but is {}.{}", subject, choices.size() > 1 ? "one of " : "",
                                  listed(choices), in_quotes(value), suggestion(value, choices)));
}

}  // namespace shoal
