#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

namespace shoal {

/// Parses JSON in which the numbers under `keys` are counts. The library would cast a float to one without a check, so
/// a float there becomes null, which it refuses.
template <typename Json>
Json parse_with_counts(std::string_view text, std::initializer_list<std::string_view> keys) {
  std::string key;
  return Json::parse(text, [&](int /*depth*/, typename Json::parse_event_t event, Json& value) {
    if (event == Json::parse_event_t::key) key = value.template get<std::string>();
    if (event == Json::parse_event_t::value && value.is_number_float() && std::ranges::count(keys, key) > 0)
      value = nullptr;
    return true;
  });
}

}  // namespace shoal
