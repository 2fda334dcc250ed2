#include "train/report_json.h"

#include <array>
#include <cmath>

#include "base/file.h"
#include "base/json.h"
#include "data/schema.h"
#include "strategy/plan.h"

namespace shoal {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

const char* name_of(StopReason reason) {
  return reason == StopReason::kEarlyStopping ? "early_stopping"
         : reason == StopReason::kCallback    ? "callback"
                                              : "finished";
}

const char* name_of(Verdict verdict) {
  return std::array{"too_few_rows", "within_noise", "better", "worse"}[static_cast<std::size_t>(verdict)];
}

Json bounds_of(const Estimate& estimate) {
  return std::isnan(estimate.low) ? Json() : Json::array({estimate.low, estimate.high});
}

Json with_validation(Json json, const std::optional<Metrics>& metrics) {
  if (metrics && metrics->loss) json["valid_loss"] = *metrics->loss;
  json["valid_logloss"] = metrics ? Json(metrics->logloss) : Json();
  json["valid_auc"] = metrics ? or_null(metrics->auc) : Json();
  if (metrics && metrics->grouped_auc) json["valid_grouped_auc"] = *metrics->grouped_auc;
  if (!metrics) return json;
  for (const MetricKey& metric : kOtherMetrics) {
    if (const std::optional<double> value = (*metrics).*metric.member; value && metric.needs_top)
      json[validation_key(metric.name)] = *value;
  }
  const Json all = to_json(*metrics);
  if (const std::string main = main_metric(all); !all[main].is_null()) json[validation_key(main)] = all[main];
  for (const Metrics& task : metrics->tasks) {
    json[validation_key("rows", task.label)] = task.rows;
    const Json own = to_json(Validation{.metrics = task});
    for (const auto& [key, value] : own.items()) {
      if (value.is_number_float() && !std::isnan(value.get<double>())) json[key + "_" + task.label] = value;
    }
  }
  return json;
}

Json staleness_to_json(const std::optional<Staleness>& seen) {
  if (!seen) return nullptr;
  return {
      {"limit", seen->limit}, {"max", seen->max}, {"mean", seen->mean}, {"repeated_batches", seen->repeated_batches}};
}

}  // namespace

Json to_json(const Metrics& metrics) {
  Json json = {{"rows", metrics.rows}, {"auc", or_null(metrics.auc)}, {"logloss", metrics.logloss}};
  for (const MetricKey& metric : kOtherMetrics) {
    // Results that were not ranked do not mention the metrics for that.
    if (metrics.*metric.member || !metric.needs_top) json[metric.name] = or_null(metrics.*metric.member);
  }
  if (!metrics.tasks.empty()) json["loss"] = or_null(metrics.loss);
  for (const Metrics& task : metrics.tasks) json["tasks"][task.label] = to_json(task);
  return json;
}

Json to_json(const Analysis& analysis) {
  Json json = to_json(analysis.metrics);
  const auto place_of = [&](const Estimate& estimate, const char* key) -> Json& {
    return (estimate.label.empty() ? json : json["tasks"][estimate.label])[key][estimate.metric];
  };
  for (const Estimate& each : analysis.intervals) place_of(each, "intervals") = bounds_of(each);
  for (const Difference& each : analysis.differences) {
    place_of(each, "comparison") = {{"other", each.other},
                                    {"difference", each.value},
                                    {"interval", bounds_of(each)},
                                    {"verdict", name_of(each.verdict)}};
  }
  for (const auto& [value, metrics] : analysis.by) {
    json["by"].push_back({{"value", value}});
    json["by"].back().update(to_json(metrics));
  }
  for (const auto& [column, auc_drop, loss_rise] : analysis.importance)
    json["importance"].push_back({{"column", column}, {"auc_drop", or_null(auc_drop)}, {"loss_rise", loss_rise}});
  return json;
}

Json to_json(const EpochRecord& record) {
  return with_validation(
      {{"epoch", record.epoch}, {"step", record.step}, {"rows", record.rows}, {"train_loss", record.train_loss}},
      record.valid);
}

Json to_json(const Validation& validation) {
  Json json = with_validation({{"epoch", validation.epoch}, {"step", validation.step}}, validation.metrics);
  for (const MetricKey& metric : kOtherMetrics) {
    if (const std::optional<double> value = validation.metrics.*metric.member)
      json[validation_key(metric.name)] = *value;
  }
  return json;
}

Json to_json(const Resize& resize) { return {{"step", resize.step}, {"workers", resize.workers}}; }

Json to_json(const AutoChoice& choice) {
  Json trials = Json::array();
  for (const auto& [flags, loss] : choice.trials) trials.push_back({{"flags", flags}, {"loss", or_null(loss)}});
  return {{"flags", choice.flags}, {"trials", trials}, {"trial_rows", choice.trial_rows}};
}

AutoChoice auto_choice_from_json(const Json& json) {
  AutoChoice choice{.flags = json.at("flags"), .trial_rows = json.at("trial_rows")};
  for (const Json& trial : json.at("trials")) {
    const Json& loss = trial.at("loss");
    choice.trials.push_back({trial.at("flags"), loss.is_null() ? std::nullopt : std::optional(loss.get<double>())});
  }
  return choice;
}

Json to_json(const Publication& publication) {
  Json json = {{"step", publication.step},
               {"rows", publication.rows},
               {"table_rows", publication.table_rows},
               {"bytes", publication.bytes},
               {"is_whole", publication.is_whole}};
  const auto add_figures = [&](const Json& metrics, const std::string& suffix) {
    for (const auto& [key, value] : metrics.items()) {
      if (value.is_number() && std::isfinite(value.template get<double>()))
        json[fmt::format("window_{}{}", key, suffix)] = value;
    }
  };
  add_figures(to_json(publication.window), "");
  for (const Metrics& task : publication.window.tasks) add_figures(to_json(task), "_" + task.label);
  return json;
}

Json to_json(const TrainReport& report, bool timings) {
  Json json = {{"train_rows", report.train_rows}, {"valid_rows", report.valid_rows}, {"steps", report.steps},
               {"workers", report.workers},       {"threads", report.threads},       {"restarts", report.restarts}};
  json.update({{"skipped_rows", report.skipped_rows},
               {"evictions", report.evictions},
               {"hosts", report.hosts},
               {"servers", report.servers},
               {"dense_strategy", name_of(report.dense_strategy)},
               {"sparse_strategy", name_of(report.sparse_strategy)},
               {"dense_bytes_per_step", report.traffic.dense_bytes},
               {"sparse_bytes_per_step", report.traffic.sparse_bytes},
               {"ids_per_step", report.traffic.ids},
               {"staleness", staleness_to_json(report.staleness)},
               {"resizes", each_to_json(report.resizes)}});
  if (timings) {
    json["resumed_at"] = or_null(report.resumed_at);
    json["seconds"] = report.seconds;
    json["seconds_to_first_step"] = report.seconds_to_first_step;
    json["rows_per_second"] = report.rows_per_second;
  }
  if (report.auto_choice) json["auto"] = to_json(*report.auto_choice);
  json["stop_reason"] = name_of(report.stop_reason);
  json["best"] = report.best ? to_json(*report.best) : Json();
  json["progressive"] = report.progressive ? to_json(*report.progressive) : Json();
  json["history"] = each_to_json(report.history);
  json["validations"] = each_to_json(report.validations);
  return json;
}

Json to_json(const DataReport& report) {
  Json columns = Json::array();
  for (const ColumnReport& column : report.columns) {
    columns.push_back({{"name", column.name},
                       {"role", role_name(column.role)},
                       {"missing", or_null(column.missing)},
                       {"distinct", or_null(column.distinct)},
                       {"min", or_null(column.min)},
                       {"max", or_null(column.max)},
                       {"mean", or_null(column.mean)}});
  }
  Json json = {{"rows", report.rows}, {"skipped_rows", report.skipped_rows}, {"columns", columns}};
  for (const std::vector<std::string>& column : report.head) {
    for (std::size_t row = 1; row < column.size(); ++row) add_key(json["head"][row - 1], column[0]) = column[row];
  }
  return json;
}

std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace shoal
