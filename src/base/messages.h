#pragma once

#include <fmt/format.h>

#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "shoal/message.h"

// Composes the messages of errors and warnings that name options.

namespace shoal {

/// The pattern of a message with `kArguments` arguments. Braces that hold no flag must be "{}", one for each argument,
/// or the pattern does not compile.
template <std::size_t kArguments>
struct MessagePattern {
  consteval MessagePattern(const char* pattern) : text(pattern) {  // NOLINT(google-explicit-constructor)
    std::size_t count = 0;
    for (std::size_t open = text.find('{'); open != std::string_view::npos; open = text.find('{', open + 1)) {
      const std::string_view rest = text.substr(open);
      if (rest.starts_with("{}")) {
        ++count;
      } else if (!rest.starts_with("{--") || rest.find('}') == std::string_view::npos) {
        throw "braces must be empty or hold a flag";
      }
    }
    if (count != kArguments) throw "the pattern needs one {} for each argument";
  }

  std::string_view text;
};

Message fill_pattern(std::string_view pattern, std::span<const Message> arguments);

template <typename T>
Message to_message(const T& value) {
  if constexpr (std::is_convertible_v<T, Message>) {
    return value;
  } else {
    return fmt::to_string(value);
  }
}

/// Works like `fmt::format`, and the pattern can also refer to an option, as in "{}: choose another {--out}.".
/// An argument that is a `Message` keeps its references. Any other becomes plain words, whatever it holds.
template <typename... Arguments>
Message format_message(MessagePattern<sizeof...(Arguments)> pattern, const Arguments&... arguments) {
  return fill_pattern(pattern.text, std::vector<Message>{to_message(arguments)...});
}

Message join_messages(std::span<const Message> messages, std::string_view separator);

/// Returns what a message calls a setting that Shoal itself has named. A name that begins with a flag, as "--dim" and
/// "--freeze deep" do, refers to that option. Any other, such as "the model", is plain words.
Message setting_name(std::string_view name);

}  // namespace shoal
