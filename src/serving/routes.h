#pragma once

#include "serving/model_watcher.h"
#include "serving/served_model.h"
#include "shoal/options.h"

namespace shoal {

class JsonRequests;

/// Decides who may ask, finds the route of each request, and turns errors into answers. It serves one thread.
class Routes final : public HttpHandler {
 public:
  /// It borrows all three.
  Routes(const ServeOptions& options, ModelWatcher& models, ServerCounters& counters);
  ~Routes() override;

  std::optional<HttpResponse> screen(const HttpHead& head) override;
  HttpResponse answer(const HttpHead& head, std::string& body) override;
  HttpResponse refuse(Status status, std::string_view reason) override;

 private:
  struct Route;

  static Route route_of(std::string_view path);
  /// Throws unless the client may use a route other than the health checks.
  void authorize(const HttpHead& head) const;
  HttpResponse dispatch(const Route& route, const ServedModel& served, const HttpHead& head, std::string& body);

  const ServeOptions& options_;
  ModelWatcher& models_;
  ServerCounters& counters_;
  /// The sizes of simdjson's types depend on the compiler's flags, so they are kept out of this header.
  std::unique_ptr<JsonRequests> json_;
};

}  // namespace shoal
