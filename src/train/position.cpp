#include "train/position.h"

#include <cmath>

namespace shoal {
namespace {

std::optional<double> number_at(const Json& json, const std::string& key) {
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

TaskHistogram histogram_from_json(const Json& json) {
  TaskHistogram task{json.value("label", ""), json.at("scale"), json.value("loss_factor", 1.0)};
  for_each_sum(task.histogram, [&]<typename T>(const char* key, T& value) {
    if constexpr (std::is_same_v<T, double>) {
      value = number_at(json, key).value_or(NAN);
    } else {
      json.at(key).get_to(value);
    }
  });
  // Before the sums were weighted, each row counted once.
  Sums& sums = task.histogram.sums;
  if (!json.contains("weight")) sums.weight = static_cast<double>(sums.rows);
  return task;
}

/// Reads the metrics of a validation's record for `label`, or those of the whole model if that is empty.
Metrics figures_in(const Json& record, std::uint64_t rows, const std::string& label) {
  const auto figure = [&](const char* name) { return number_at(record, validation_key(name, label)); };
  Metrics metrics{rows, figure("auc"), figure("logloss").value_or(NAN), figure("loss")};
  for (const MetricKey& metric : kOtherMetrics) metrics.*metric.member = figure(metric.name);
  return metrics;
}

Metrics recorded_metrics(const Json& record, std::uint64_t rows) {
  Metrics metrics = figures_in(record, rows, "");
  for (const std::string& label : labels_in(record)) {
    metrics.tasks.push_back(figures_in(record, record.at(validation_key("rows", label)), label));
    metrics.tasks.back().label = label;
  }
  return metrics;
}

template <typename Record>
Json records_from(const std::vector<Record>& records, std::size_t first) {
  return each_to_json(std::vector<Record>(records.begin() + static_cast<std::ptrdiff_t>(first), records.end()));
}

}  // namespace

void Position::add_progressive(const Heads& heads, const std::vector<Histogram>& more) {
  if (progressive.empty()) progressive = task_histograms(heads);
  for (std::size_t i = 0; i < progressive.size(); ++i) progressive[i].histogram.add(more.at(i));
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
  if (!progressive.empty()) report.progressive = metrics_of(progressive, rows_trained());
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
  if (!stream.is_null()) json["stream"] = stream;
  if (evictions > 0) json["evictions"] = evictions;
  for (const TaskHistogram& task : progressive) {
    Json& own = progressive.size() == 1
                    ? json["progressive"]
                    : json["progressive"].emplace_back(Json{{"label", task.label}, {"loss_factor", task.loss_factor}});
    own["scale"] = task.scale;
    for_each_sum(task.histogram, [&](const char* key, const auto& value) { own[key] = value; });
  }
  return json;
}

Position Position::from_json(const Json& json) {
  Position position{.steps = json.at("steps"),
                    .epoch_rows = json.at("epoch_rows"),
                    .epoch_loss = json.at("epoch_loss"),
                    .curves = Json::parse(json.value("curves", "null")),
                    .notes = json.at("notes"),
                    .order = json.at("order"),
                    .evictions = json.value("evictions", std::uint64_t{0}),
                    .stream = json.value("stream", Json())};
  const Json early = json.value("progressive", Json::array());
  for (const Json& own : early.is_array() ? early : Json::array({early}))
    position.progressive.push_back(histogram_from_json(own));
  for (const Json& record : json.at("validations")) {
    position.validations.push_back(
        {record.at("epoch"), record.at("step"), recorded_metrics(record, json.at("valid_rows"))});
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
