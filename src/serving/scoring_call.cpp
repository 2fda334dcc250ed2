#include "serving/scoring_call.h"

#include <fmt/compile.h>

#include <cmath>

#include "base/text.h"

namespace shoal {

void ScoringCall::check_rows(std::size_t rows, std::string_view subject) const {
  if (rows > most_rows)
    throw HttpError(Status::kTooLarge, fmt::format("{} over the limit of {}.", subject, counted(most_rows, "row")));
}

Context ScoringCall::context() {
  return {.warn = [this](const Message& warning) { warnings.push_back(warning.text()); }};
}

std::vector<float> ScoringCall::predict(const RowRequest& request) {
  std::vector<float> predictions(request.rows() * served.outputs.size());
  served.predictor.predict(request, predictions, context());
  counters.rows += request.rows();
  return predictions;
}

void append_number(float value, std::string& text) {
  std::array<char, 32> digits{};
  text += std::isfinite(value)
              ? std::string_view(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value))
              : "null";
}

}  // namespace shoal
