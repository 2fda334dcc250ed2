#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

// These functions build and parse JSON in linear time. The library's ordered objects search all their keys for each new
// one, and its parser with a callback searches an array for each object in it, so both are quadratic in a model's
// columns.

namespace shoal {

/// Adds a key that `object` does not have yet, and returns its value, which is null.
template <typename Json>
Json& add_key(Json& object, std::string key) {
  if (object.is_null()) object = Json::object();
  auto& entries = object.template get_ref<typename Json::object_t&>();
  if constexpr (requires { entries.emplace_back(key, nullptr); }) {
    return entries.emplace_back(std::move(key), nullptr).second;
  } else {
    return entries[std::move(key)];
  }
}

/// Returns JSON on one line. Bytes that are not UTF-8, as a user's text may have, are replaced.
template <typename Json>
std::string on_one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Returns a string as it is, without quotes, and any other value as JSON on one line.
template <typename Json>
std::string unquoted(const Json& json) {
  return json.is_string() ? json.template get<std::string>() : on_one_line(json);
}

/// Parses `text` as `nlohmann::json` or `nlohmann::ordered_json`. The numbers under `count_keys` must be whole. The
/// library would cast a float to an integer without a check, so a float there becomes null, which it refuses.
template <typename Json>
Json parse_json(std::string_view text, std::initializer_list<std::string_view> count_keys = {});

}  // namespace shoal
