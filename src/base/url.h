#pragma once

#include <string>
#include <string_view>

namespace shoal {

/// Whether it starts with a scheme, as "s3://" is.
bool is_url(std::string_view place);

/// A URL without its user, password and query. A path stays as it is.
std::string without_secrets(std::string_view place);

/// The URL with an option that makes its store's client stop retrying well within `timeout` seconds, if that client
/// needs one and the URL does not set it.
std::string with_retry_limit(const std::string& url, double timeout);

/// Undoes the escapes of a URL, such as "%20".
std::string percent_decode(std::string_view text);

}  // namespace shoal
