#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/wire.h"

namespace shoal {

/// Returns what `convert` makes of the JSON that comes next in a message. Text that is not JSON, or that lacks what
/// `convert` looks for, throws `MalformedMessage`.
template <typename Convert>
auto read_json(Reader& message, const Convert& convert) {
  try {
    return convert(parse_json<nlohmann::ordered_json>(message.text()));
  } catch (const nlohmann::ordered_json::exception&) {
    throw MalformedMessage("its JSON cannot be read");
  }
}

}  // namespace shoal
