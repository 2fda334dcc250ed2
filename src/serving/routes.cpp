#include "serving/routes.h"

#include <sodium.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "serving/http_server.h"
#include "serving/inference_protocol.h"
#include "serving/json_requests.h"

namespace shoal {
namespace {

HttpResponse error_response(Status status, std::string_view reason) {
  HttpResponse response{status, on_one_line<Json>({{"error", reason}})};
  if (status == Status::kUnauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

/// Returns whether a Host header, with or without a port, can mean only this machine.
bool names_loopback(std::string_view host) {
  const std::string name =
      lower(host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':')));
  return name.empty() || name == "localhost" || is_loopback(name);
}

/// Removes the first part of a path such as "/a/b", and returns it without its slash.
std::string_view take_part(std::string_view& path) {
  const std::size_t end = std::min(path.find('/', 1), path.size());
  return std::exchange(path, path.substr(end)).substr(0, end).substr(end > 0 ? 1 : 0);
}

}  // namespace

/// What a path asks for. A path of the inference protocol may name a model and a version.
struct Routes::Route {
  enum class Kind : std::uint8_t {
    kPredict,
    kRecommend,
    kInfer,
    kLive,
    kHealth,
    kColumns,
    kMetrics,
    kServer,
    kModel,
    kReady,
    kNone
  };

  std::string_view name() const {
    constexpr auto kNames =
        std::to_array<std::string_view>({"predict", "recommend", "infer", "health", "health", "columns", "metrics",
                                         "metadata", "metadata", "health", "other"});
    return kNames.at(static_cast<std::size_t>(kind));
  }
  bool takes_body() const { return kind <= Kind::kInfer; }
  bool is_health_check() const { return kind == Kind::kLive || asks_if_ready(); }
  bool asks_if_ready() const { return kind == Kind::kHealth || kind == Kind::kReady; }

  Kind kind = Kind::kNone;
  std::string_view model{};
  std::string_view version{};
};

Routes::Routes(const ServeOptions& options, ModelWatcher& models, ServerCounters& counters)
    : options_(options), models_(models), counters_(counters), json_(std::make_unique<JsonRequests>()) {}

Routes::~Routes() = default;

Routes::Route Routes::route_of(std::string_view path) {
  using Kind = Route::Kind;
  constexpr auto kPaths = std::to_array<std::pair<std::string_view, Kind>>({
      {"/predict", Kind::kPredict},
      {"/recommend", Kind::kRecommend},
      {"/health", Kind::kHealth},
      {"/columns", Kind::kColumns},
      {"/metrics", Kind::kMetrics},
      {"/v2", Kind::kServer},
      {"/v2/health/live", Kind::kLive},
      {"/v2/health/ready", Kind::kHealth},
  });
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const auto& [own, kind] : kPaths) {
    if (path == own) return {kind};
  }
  if (take_part(path) != "v2" || take_part(path) != "models" || path.empty()) return {};
  Route route{.model = take_part(path)};
  if (path.starts_with("/versions/")) take_part(path), route.version = take_part(path);
  route.kind = path.empty()       ? Kind::kModel
               : path == "/infer" ? Kind::kInfer
               : path == "/ready" ? Kind::kReady
                                  : Kind::kNone;
  return route;
}

void Routes::authorize(const HttpHead& head) const {
  const std::string& token = options_.token;
  // A web page can make a browser send requests to this machine, but not under one of this machine's own names.
  if (token.empty() && !names_loopback(head.host))
    throw HttpError(Status::kForbidden,
                    "without a token, the server answers only to localhost and to loopback addresses.");
  if (token.empty()) return;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view claim = head.authorization;
  if (claim.size() != kScheme.size() + token.size() || !equal_ignoring_case(claim.substr(0, kScheme.size()), kScheme) ||
      sodium_memcmp(claim.data() + kScheme.size(), token.data(), token.size()) != 0)
    throw HttpError(Status::kUnauthorized, R"(send the server's token, in the header "Authorization: Bearer TOKEN".)");
}

std::optional<HttpResponse> Routes::screen(const HttpHead& head) {
  const Route route = route_of(head.path);
  const std::string_view method = route.takes_body() ? "POST" : "GET";
  try {
    if (!route.is_health_check()) authorize(head);
    if (route.kind == Route::Kind::kNone) {
      throw HttpError(
          Status::kNotFound,
          fmt::format("there is no route {}. There are /predict, /recommend, /columns, /health, /metrics and /v2.",
                      in_quotes(head.path)));
    }
    if (head.method != method && (route.takes_body() || head.method != "HEAD"))
      throw HttpError(Status::kWrongMethod, fmt::format("{} takes {}.", in_quotes(head.path), method));
    if (!head.content_encoding.empty() && head.content_encoding != "identity")
      throw HttpError(Status::kWrongEncoding, "the body must not be compressed.");
    return std::nullopt;
  } catch (const HttpError& error) {
    counters_.add_request(route.name(), error.status, 0);
    HttpResponse response = error_response(error.status, error.what());
    if (error.status == Status::kWrongMethod) response.headers.emplace_back("Allow", method);
    return response;
  }
}

HttpResponse Routes::answer(const HttpHead& head, std::string& body) {
  const double began_at = now();
  const Route route = route_of(head.path);
  const std::shared_ptr<const ServedModel> served = models_.current();
  HttpResponse response;
  const auto fail_for_damage = [&](const Error& error) {
    models_.report_damage(*served, error.what());
    response = error_response(Status::kFailure, error.what());
  };
  try {
    response = dispatch(route, *served, head, body);
  } catch (const HttpError& error) {
    response = error_response(error.status, error.what());
  } catch (const DamagedTable& error) {
    fail_for_damage(error);
  } catch (const InputError& error) {
    response = error_response(Status::kBadRequest, error.what());
  } catch (const Error& error) {
    fail_for_damage(error);
  } catch (const std::bad_alloc&) {
    response = error_response(Status::kBusy, out_of_memory());
  } catch (const std::exception& error) {
    response = error_response(Status::kFailure, error.what());
  }
  counters_.add_request(route.name(), response.status, now() - began_at);
  return response;
}

HttpResponse Routes::refuse(Status status, std::string_view reason) {
  counters_.add_request(Route().name(), status, 0);
  return error_response(status, reason);
}

HttpResponse Routes::dispatch(const Route& route, const ServedModel& served, const HttpHead& head, std::string& body) {
  if (route.asks_if_ready() && models_.is_damaged()) throw HttpError(Status::kBusy, "the model's files are damaged.");
  if (!route.model.empty() && !options_.name.empty() && route.model != options_.name)
    throw HttpError(Status::kNotFound, fmt::format("there is no model {}.", in_quotes(route.model)));
  if (!route.version.empty() && route.version != served.version)
    throw HttpError(Status::kNotFound, fmt::format("version {} is not served. Name no version, to get the latest.",
                                                   in_quotes(route.version)));
  ScoringCall call{served, static_cast<std::size_t>(options_.max_rows), counters_};
  switch (route.kind) {
    case Route::Kind::kPredict:
      return {.body = json_->predict(call, body)};
    case Route::Kind::kRecommend:
      return {.body = json_->recommend(call, body)};
    case Route::Kind::kInfer:
      return infer(call, route.model, body, head.json_length);
    case Route::Kind::kColumns:
      return {.body = describe_columns(served)};
    case Route::Kind::kMetrics:
      return {.body = counters_.to_text(served.version), .content_type = "text/plain; version=0.0.4"};
    case Route::Kind::kServer:
      return {.body = server_metadata()};
    case Route::Kind::kModel:
      return {.body = model_metadata(served, route.model)};
    case Route::Kind::kReady:
      return {.body = on_one_line<Json>({{"name", route.model}, {"ready", true}})};
    default:
      return {.body = route.asks_if_ready() ? R"({"ready":true})" : R"({"live":true})"};
  }
}

}  // namespace shoal
