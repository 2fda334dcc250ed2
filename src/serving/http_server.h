#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "serving/http.h"
#include "shoal/options.h"

namespace shoal {

/// Serves HTTP/1.1 through Boost.Beast. Each thread has its own connections and its own handler, and never waits for
/// one client, so slow ones hold up no others.
class HttpServer {
 public:
  /// Listens on a numeric `address`, and starts the threads. It keeps `connections` at the number that are open.
  HttpServer(const std::string& address, const ServeOptions& options, std::size_t threads,
             const std::function<std::unique_ptr<HttpHandler>()>& make_handler, std::atomic<int>& connections);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// Stops listening, and returns when the requests that have begun are answered or have timed out.
  ~HttpServer();

  int port() const;

 private:
  class EventLoops;

  std::unique_ptr<EventLoops> loops_;
};

/// Returns whether a text is a numeric address that only this machine can reach.
bool is_loopback(const std::string& address);

}  // namespace shoal
