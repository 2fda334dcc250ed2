#pragma once

#include <string>
#include <string_view>

namespace shoal {

/// Returns whether `place` starts with a scheme such as "s3://".
bool is_url(std::string_view place);

/// Returns a URL without its user, password and query. A local path is returned as it is.
std::string without_secrets(std::string_view place);

/// Returns the URL with an option that makes its store's client stop retrying well within `timeout` seconds, if that
/// client needs one and the URL does not set it.
std::string with_retry_limit(const std::string& url, double timeout);

/// Undoes the escapes of a URL, such as "%20", and returns UTF-8.
std::string percent_decode(std::string_view text);

}  // namespace shoal
