#include "base/url.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/utf8.h"

namespace shoal {

bool is_url(std::string_view place) {
  const std::size_t end = place.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789");
  return end != 0 && end != std::string_view::npos && place.substr(end).starts_with("://");
}

std::string without_secrets(std::string_view place) {
  if (!is_url(place)) return std::string(place);
  place = place.substr(0, place.find('?'));
  const std::size_t start = place.find("://") + 3;
  // A key may hold a slash, and a path an "@". Only a user's name is followed by a colon.
  const std::size_t slash = place.find('/', start);
  const bool has_password = place.find(':', start) < slash;
  std::size_t at = place.rfind('@', slash);
  if (has_password && at == std::string_view::npos) at = place.find('@');
  std::string result(place);
  if (at != std::string_view::npos) result.erase(start, at + 1 - start);
  while (result.size() > start + 1 && result.ends_with('/')) result.pop_back();
  return result;
}

std::string with_retry_limit(const std::string& url, double timeout) {
  // Google's client would keep trying for a quarter of an hour. That of S3 stops after a few attempts.
  constexpr double kMostSeconds = 20;
  const bool is_google = url.starts_with("gs:") || url.starts_with("gcs:");
  if (!is_google || url.find("retry_limit_seconds=") != std::string::npos) return url;
  return fmt::format("{}{}retry_limit_seconds={}", url, url.find('?') == std::string::npos ? '?' : '&',
                     std::min(timeout / 2, kMostSeconds));
}

std::string percent_decode(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned code = 0;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(&text[at + 1], text.data() + at + 3, code, 16).ptr == text.data() + at + 3;
    plain += is_escape ? static_cast<char>(code) : text[at];
    at += is_escape ? 2 : 0;
  }
  return to_utf8(plain);
}

}  // namespace shoal
