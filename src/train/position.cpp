#include "train/position.h"

#include <cmath>

namespace shoal {
namespace {

std::optional<double> number_at(const Json& json, const char* key) {
  return json.contains(key) && json[key].is_number() ? std::optional(json[key].get<double>()) : std::nullopt;
}

}  // namespace

std::uint64_t Position::rows_trained() const {
  std::uint64_t rows = epoch_rows;
  for (const EpochRecord& record : history) rows += record.rows;
  return rows;
}

void Position::fill(TrainReport& report) const {
  report.steps = steps;
  report.history = history;
  report.validations = validations;
  report.best = best;
}

Json Position::to_json() const {
  return {{"steps", steps},
          {"epoch_rows", epoch_rows},
          {"epoch_loss", epoch_loss},
          {"history", each_to_json(history)},
          {"validations", each_to_json(validations)},
          {"valid_rows", validations.empty() ? 0 : validations[0].metrics.rows},
          {"best_step", best ? Json(best->step) : Json()},
          {"notes", notes},
          {"order", order}};
}

Position Position::from_json(const Json& json) {
  Position position{.steps = json.at("steps"),
                    .epoch_rows = json.at("epoch_rows"),
                    .epoch_loss = json.at("epoch_loss"),
                    .notes = json.at("notes"),
                    .order = json.at("order")};
  const auto metrics_of = [&](const Json& record) {
    return Metrics{json.at("valid_rows"), number_at(record, "valid_auc"),
                   number_at(record, "valid_logloss").value_or(NAN), number_at(record, "valid_loss")};
  };
  for (const Json& record : json.at("validations")) {
    position.validations.push_back({record.at("epoch"), record.at("step"), metrics_of(record)});
    if (record.at("step") == json.at("best_step")) position.best = position.validations.back();
  }
  for (const Json& record : json.at("history")) {
    position.history.push_back({record.at("epoch"), record.at("step"), record.at("rows"), record.at("train_loss")});
    if (!position.validations.empty()) position.history.back().valid = metrics_of(record);
  }
  return position;
}

}  // namespace shoal
