#include "base/messages.h"

#include <algorithm>

namespace shoal {

Message fill_pattern(std::string_view pattern, std::span<const Message> arguments) {
  Message message;
  auto argument = arguments.begin();
  for (std::size_t open = pattern.find('{'); open != std::string_view::npos; open = pattern.find('{')) {
    const std::size_t close = pattern.find('}', open);
    message += pattern.substr(0, open);
    message += close == open + 1 ? *argument++ : Message::option(pattern.substr(open + 1, close - open - 1));
    pattern.remove_prefix(close + 1);
  }
  return message += pattern;
}

Message join_messages(std::span<const Message> messages, std::string_view separator) {
  Message joined;
  for (std::size_t i = 0; i < messages.size(); ++i) joined += i == 0 ? messages[i] : separator + messages[i];
  return joined;
}

Message setting_name(std::string_view name) {
  if (!name.starts_with("--")) return name;
  const std::size_t end = std::min(name.find(' '), name.size());
  return Message::option(name.substr(0, end)) + name.substr(end);
}

}  // namespace shoal
