#include "serving/counters.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal {

void ServerCounters::add_request(std::string_view route, Status status, double seconds) {
  const auto bucket = static_cast<std::size_t>(std::ranges::lower_bound(kBounds, seconds) - kBounds.begin());
  const std::scoped_lock lock(mutex_);
  OfRoute& own = routes_[route];
  ++own.by_status[status];
  ++own.by_seconds[bucket];
  own.seconds += seconds;
}

std::string ServerCounters::to_text(const std::string& version) const {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP shoal_{0} {2}\n# TYPE shoal_{0} {1}\n", name, type, help);
  };
  const auto add = [&](std::string_view name, std::string_view help, const auto& value) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("shoal_{} {}\n", name, value.load());
  };
  add("connections", "Connections that are open.", connections);
  add("rows_total", "Rows scored, and users given items.", rows);
  add("model_swaps_total", "Whole models taken after the first.", swaps);
  add("model_updates_total", "Updates applied.", updates);
  add("model_failures_total", "Models and updates that could not be taken.", failed_loads);
  add("model_changed_timestamp_seconds", "When the model last changed.", changed_at);
  declare("model_info", "gauge", "The version that is served.");
  text += fmt::format("shoal_model_info{{version=\"{}\"}} 1\n", version);

  const std::scoped_lock lock(mutex_);
  declare("requests_total", "counter", "Requests answered.");
  for (const auto& [route, own] : routes_) {
    for (const auto& [status, count] : own.by_status)
      text += fmt::format("shoal_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", route, static_cast<int>(status),
                          count);
  }
  declare("request_seconds", "histogram", "The time from a whole request to its answer.");
  for (const auto& [route, own] : routes_) {
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < own.by_seconds.size(); ++i) {
      text += fmt::format("shoal_request_seconds_bucket{{route=\"{}\",le=\"{}\"}} {}\n", route,
                          i < kBounds.size() ? fmt::to_string(kBounds.at(i)) : "+Inf", count += own.by_seconds.at(i));
    }
    text += fmt::format(
        "shoal_request_seconds_sum{{route=\"{0}\"}} {1}\nshoal_request_seconds_count{{route=\"{0}\"}} {2}\n", route,
        own.seconds, count);
  }
  return text;
}

}  // namespace shoal
