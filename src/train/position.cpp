#include "train/position.h"

#include <cmath>

namespace shoal {
namespace {

std::optional<double> number_at(const Json& json, const char* key) {
  return json.contains(key) && json[key].is_number() ? std::optional(json[key].get<double>()) : std::nullopt;
}

/// Calls `use(key, member)` for each stored member of a histogram.
template <typename Own, typename Use>
void for_each_sum(Own& histogram, const Use& use) {
  use("rows", histogram.sums.rows);
  use("correct", histogram.sums.correct);
  use("unranked", histogram.sums.unranked);
  use("weight", histogram.sums.weight);
  use("logloss", histogram.sums.logloss);
  use("squared_error", histogram.sums.squared_error);
  use("predictions", histogram.sums.predictions);
  use("labels", histogram.sums.labels);
  use("counts", histogram.counts);
}

template <typename Record>
Json records_from(const std::vector<Record>& records, std::size_t first) {
  return each_to_json(std::vector<Record>(records.begin() + static_cast<std::ptrdiff_t>(first), records.end()));
}

}  // namespace

void Position::add_progressive(Scale scale, const Histogram& more) {
  if (!progressive) progressive.emplace(scale, Histogram());
  progressive->second.add(more);
}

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
  report.evictions = evictions;
  if (progressive) report.progressive = progressive->second.metrics(progressive->first);
}

Json Position::to_json(std::size_t first_epoch, std::size_t first_validation) const {
  Json json = {{"steps", steps},
               {"epoch_rows", epoch_rows},
               {"epoch_loss", epoch_loss},
               {"history", records_from(history, first_epoch)},
               {"validations", records_from(validations, first_validation)},
               {"valid_rows", validations.empty() ? 0 : validations[0].metrics.rows},
               {"best_step", best ? Json(best->step) : Json()},
               {"notes", notes},
               {"order", order}};
  if (!curves.is_null()) json["curves"] = curves.dump();
  if (evictions > 0) json["evictions"] = evictions;
  if (!progressive) return json;
  json["progressive"]["scale"] = progressive->first;
  for_each_sum(progressive->second, [&](const char* key, const auto& value) { json["progressive"][key] = value; });
  return json;
}

Position Position::from_json(const Json& json) {
  Position position{.steps = json.at("steps"),
                    .epoch_rows = json.at("epoch_rows"),
                    .epoch_loss = json.at("epoch_loss"),
                    .curves = Json::parse(json.value("curves", "null")),
                    .notes = json.at("notes"),
                    .order = json.at("order"),
                    .evictions = json.value("evictions", std::uint64_t{0})};
  if (json.contains("progressive")) {
    const Json& own = json["progressive"];
    for_each_sum(position.progressive.emplace(own.at("scale"), Histogram()).second,
                 [&]<typename T>(const char* key, T& value) {
                   if constexpr (std::is_same_v<T, double>) {
                     value = number_at(own, key).value_or(NAN);
                   } else {
                     own.at(key).get_to(value);
                   }
                 });
    // Before the sums were weighted, each row counted once.
    Sums& sums = position.progressive->second.sums;
    if (!own.contains("weight")) sums.weight = static_cast<double>(sums.rows);
  }
  const auto metrics_of = [&](const Json& record) {
    Metrics metrics{json.at("valid_rows"), number_at(record, "valid_auc"),
                    number_at(record, "valid_logloss").value_or(NAN), number_at(record, "valid_loss")};
    for (const auto& [key, member] : kOtherMetrics)
      metrics.*member = number_at(record, ("valid_" + std::string(key)).c_str());
    return metrics;
  };
  for (const Json& record : json.at("validations")) {
    position.validations.push_back({record.at("epoch"), record.at("step"), metrics_of(record)});
    if (record.at("step") == json.at("best_step")) position.best = position.validations.back();
  }
  auto later = position.validations.begin();
  for (const Json& record : json.at("history")) {
    position.history.push_back({record.at("epoch"), record.at("step"), record.at("rows"), record.at("train_loss")});
    while (later != position.validations.end() && later->step <= position.history.back().step) ++later;
    if (later != position.validations.begin()) position.history.back().valid = std::prev(later)->metrics;
  }
  return position;
}

}  // namespace shoal
