#pragma once

#include <nlohmann/json.hpp>

#include "options/option.h"
#include "serving/counters.h"
#include "serving/served_model.h"

namespace shoal {

/// What one request is scored with, and the warnings that it has caused.
struct ScoringCall {
  static constexpr std::string_view kOrigin = "the request";

  /// Throws if the request has more `rows` than it may. `subject` begins the message.
  void check_rows(std::size_t rows, std::string_view subject = "the request is") const;
  /// Returns a context that collects the warnings.
  Context context();
  /// Returns the predictions of the request's rows, as [rows, outputs].
  std::vector<float> predict(const RowRequest& request);

  const ServedModel& served;
  std::size_t most_rows;
  ServerCounters& counters;
  std::vector<std::string> warnings{};
};

/// Appends a number as JSON, with the fewest digits that give it back. One that is not finite is null.
void append_number(float value, std::string& text);

}  // namespace shoal
