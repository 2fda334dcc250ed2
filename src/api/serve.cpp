#include <fmt/format.h>

#include <cstdlib>
#include <thread>

#include "base/checks.h"
#include "base/cpu.h"
#include "base/network.h"
#include "base/report.h"
#include "serving/http_server.h"
#include "serving/routes.h"
#include "shoal/shoal.h"

namespace shoal {
namespace {

void check_limits(const ServeOptions& options) {
  require_between("--port", options.port, 0, UINT16_MAX);
  require_between("--threads", options.threads.value_or(1), 1, 1024);
  require_between("--max-rows", options.max_rows, 1, 1 << 24);
  require_between("--max-body", options.max_body, 1, 1U << 30U);
  require_between("--max-connections", options.max_connections, 1, 1 << 20);
  require(options.timeout > 0 && options.timeout <= 3600, "--timeout", "above 0 and at most 3600", options.timeout);
  const auto suits_path = [](char c) { return is_letter(c) || is_digit(c) || c == '-' || c == '_' || c == '.'; };
  require(std::ranges::all_of(options.name, suits_path), "--name", R"(made of letters, digits, "-", "_" and ".")",
          in_quotes(options.name));
  if (!std::ranges::all_of(options.token, [](char c) { return c > ' ' && c <= '~'; }))
    throw InputError("the token must be ASCII without spaces, so that a header can hold it.");
}

/// Returns the numeric address to listen on.
std::string address_to_listen_on(const ServeOptions& options) {
  const std::optional<std::string> address = options.host.empty() ? std::nullopt : resolve(options.host);
  require(address.has_value(), "--host", "an address or a name of this machine", in_quotes(options.host));
  if (!is_loopback(*address) && options.token.empty()) {
    throw InputError(format_message(
        "{--host} {} lets other machines connect, so the server needs a token. Set SHOAL_TOKEN to a long random text.",
        printable(options.host)));
  }
  return *address;
}

}  // namespace

void serve(const std::string& folder, const ServeOptions& options, const Context& context) {
  constexpr auto kPollInterval = std::chrono::milliseconds(20);
  ServeOptions own = options;
  const char* token = std::getenv("SHOAL_TOKEN");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  if (own.token.empty() && token != nullptr) own.token = token;
  check_limits(own);
  const std::string address = address_to_listen_on(own);
  const std::size_t threads = own.threads ? static_cast<std::size_t>(*own.threads) : usable_cores();
  ServerCounters counters;
  ModelWatcher models(folder, threads, counters);
  const HttpServer server(
      address, own, threads, [&] { return std::make_unique<Routes>(own, models, counters); }, counters.connections);
  inform(context, fmt::format("model    version {}", models.current()->version));
  inform(context, fmt::format("serving  {} at http://{}, on {}{}", shown(folder), with_port(address, server.port()),
                              counted(threads, "thread"), own.token.empty() ? "" : ", with a token"));
  while (!context.cancelled || !context.cancelled()) {
    std::this_thread::sleep_for(kPollInterval);
    models.poll(context);
  }
}

}  // namespace shoal
