#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "serving/http.h"

namespace shoal {

/// Counts what a server does, for Prometheus. Any thread may use it.
class ServerCounters {
 public:
  /// `route` must be a constant.
  void add_request(std::string_view route, Status status, double seconds);
  /// Returns Prometheus's text format. `version` is that of the model.
  std::string to_text(const std::string& version) const;

  std::atomic<int> connections = 0;
  std::atomic<std::uint64_t> rows = 0;
  std::atomic<std::uint64_t> swaps = 0;
  std::atomic<std::uint64_t> updates = 0;
  std::atomic<std::uint64_t> failed_loads = 0;
  std::atomic<double> changed_at = 0;  ///< The model last changed so many seconds after 1970.

 private:
  static constexpr std::array kBounds = {1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0};

  /// The requests of one route, by their status and by the time that they took.
  struct OfRoute {
    std::map<Status, std::uint64_t> by_status;
    std::array<std::uint64_t, kBounds.size() + 1> by_seconds{};
    double seconds = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string_view, OfRoute> routes_;
};

}  // namespace shoal
