#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// These types are all that the routes know of HTTP, so that they can be tested without a socket.

namespace shoal {

/// The statuses of HTTP that the server gives.
enum class Status : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kWrongMethod = 405,
  kTimeout = 408,
  kTooLarge = 413,
  kWrongEncoding = 415,
  kHeadersTooLarge = 431,
  kFailure = 500,
  kBusy = 503,
};

/// A request's method, its path without any query, and the headers that matter. It borrows the texts.
struct HttpHead {
  std::string_view method;
  std::string_view path;
  std::string_view host{};
  std::string_view authorization{};
  std::string_view content_encoding{};
  /// If the body has tensors as bytes, this header says how long the JSON before them is.
  std::string_view json_length{};
};

/// The name of the header that `HttpHead::json_length` has, in requests and in responses.
constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

/// The status, the body and the headers of an answer.
struct HttpResponse {
  Status status = Status::kOk;
  std::string body{};
  const char* content_type = "application/json";
  std::vector<std::pair<const char*, std::string>> headers{};
};

/// Ends a request with a status other than `kBadRequest`, for which any `InputError` stands.
class HttpError : public std::runtime_error {
 public:
  HttpError(Status own_status, const std::string& text) : std::runtime_error(text), status(own_status) {}
  Status status;
};

/// Answers the requests of one of the server's threads.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  /// Returns the refusal of a request whose body need not be read, or nothing.
  virtual std::optional<HttpResponse> screen(const HttpHead& head) = 0;
  /// Answers a request that has passed `screen`. It may change the body.
  virtual HttpResponse answer(const HttpHead& head, std::string& body) = 0;
  /// Returns the answer to a request that broke a rule of HTTP or a limit.
  virtual HttpResponse refuse(Status status, std::string_view reason) = 0;
};

}  // namespace shoal
