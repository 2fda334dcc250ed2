#include "train/report_json.h"

#include "base/file.h"
#include "base/json.h"
#include "base/url.h"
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

Json with_validation(Json json, const std::optional<Metrics>& metrics) {
  if (metrics && metrics->loss) json["valid_loss"] = *metrics->loss;
  json["valid_logloss"] = metrics ? Json(metrics->logloss) : Json();
  json["valid_auc"] = metrics ? or_null(metrics->auc) : Json();
  if (metrics && metrics->grouped_auc) json["valid_grouped_auc"] = *metrics->grouped_auc;
  if (metrics && metrics->rmse && !metrics->accuracy) json["valid_rmse"] = *metrics->rmse;
  return json;
}

Json staleness_to_json(const std::optional<Staleness>& seen) {
  if (!seen) return nullptr;
  return {
      {"limit", seen->limit}, {"max", seen->max}, {"mean", seen->mean}, {"repeated_batches", seen->repeated_batches}};
}

std::vector<std::string> without_secrets(std::vector<std::string> places) {
  for (std::string& place : places) place = shoal::without_secrets(place);
  return places;
}

Json optimizer_to_json(const OptimizerOptions& options) {
  Json json = {{"name", options.name}, {"lr", or_null(options.lr)}, {"weight_decay", options.weight_decay}};
  if (options.name != "sgd") json["epsilon"] = or_null(options.epsilon);
  if (options.name.ends_with("adagrad")) json["initial_accumulator"] = options.initial_accumulator;
  if (options.name.starts_with("adam")) json.update({{"beta1", options.beta1}, {"beta2", options.beta2}});
  if (options.momentum > 0) json.update({{"momentum", options.momentum}, {"nesterov", options.nesterov}});
  if (options.name == "ftrl") json.update({{"l1", options.l1}, {"l2", options.l2}});
  return json;
}

}  // namespace

Json to_json(const Metrics& metrics) {
  Json json = {{"rows", metrics.rows}, {"auc", or_null(metrics.auc)}, {"logloss", metrics.logloss}};
  for (const auto& [key, member] : kOtherMetrics) json[key] = or_null(metrics.*member);
  return json;
}

Json to_json(const Analysis& analysis) {
  Json json = to_json(analysis.metrics);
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
  for (const auto& [key, member] : kOtherMetrics) {
    if (const std::optional<double> value = validation.metrics.*member) json["valid_" + std::string(key)] = *value;
  }
  return json;
}

Json to_json(const Resize& resize) { return {{"step", resize.step}, {"workers", resize.workers}}; }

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

Json table_settings(const TrainOptions& options) {
  const TableOptions& tables = options.tables;
  Json json = Json::object();
  if (tables.admit_after > 1) json["admit_after"] = tables.admit_after;
  if (tables.cap) json.update({{"table_cap", *tables.cap}, {"evict", tables.evict}});
  if (tables.fp16) json["table_precision"] = "fp16";
  for (const VectorOptions& vectors : tables.vectors) json["vectors"].push_back(vectors.column);
  if (!options.freeze.empty()) json["freeze"] = options.freeze;
  return json;
}

Json settings_to_json(const TrainOptions& options, bool builtin) {
  const LoopOptions& loop = options.loop;
  Json json = {{"data", without_secrets(options.data)},
               {"valid", without_secrets(options.valid)},
               {"valid_fraction", or_null(options.valid_fraction)},
               {"separator", options.text.separator ? Json(std::string(1, *options.text.separator)) : Json()},
               {"header", or_null(options.text.header)},
               {"min_count", options.min_count},

               {"epochs", or_null(loop.epochs)},
               {"max_steps", or_null(loop.max_steps)},
               {"batch_size", loop.batch_size},
               {"shuffle", loop.shuffle},
               {"seed", loop.seed},
               {"validate_every", or_null(loop.validate_every)},
               {"patience", or_null(loop.patience)},
               {"keep_best", loop.keep_best}};
  const TextOptions& text = options.text;
  if (!text.format.empty()) json["format"] = text.format;
  if (!text.names.empty()) json["names"] = text.names;
  if (!text.encoding.empty()) json["encoding"] = text.encoding;
  if (text.decimal) json["decimal"] = std::string(1, *text.decimal);
  if (text.skip_lines) json["skip_lines"] = *text.skip_lines;
  if (text.skip_bad_rows) json["on_bad_rows"] = "skip";
  if (options.split != "random") json["split"] = options.split;
  if (options.keep_negatives != 1) json["keep_negatives"] = options.keep_negatives;
  if (!options.warm_start.empty()) json["warm_start"] = options.warm_start;
  const ScheduleOptions& schedule = loop.schedule;
  if (schedule.name != "constant") json["schedule"] = schedule.name;
  if (schedule.warmup > 0) json["warmup"] = schedule.warmup;
  if (schedule.decay) json["decay"] = *schedule.decay;
  if (schedule.decay_every) json["decay_every"] = *schedule.decay_every;
  if (schedule.decay_patience) json["decay_patience"] = *schedule.decay_patience;
  if (loop.progressive) json["progressive"] = true;
  if (options.clip.norm) json["clip_norm"] = *options.clip.norm;
  if (options.clip.value) json["clip_value"] = *options.clip.value;
  if (!options.group.empty()) json["group"] = options.group;
  if (options.tables.keep_ids) json["keep_ids"] = true;
  json.update(table_settings(options));
  if (builtin) {
    if (!options.wide_optimizer.name.empty()) json["wide_optimizer"] = optimizer_to_json(options.wide_optimizer);
    json["optimizer"] = optimizer_to_json(options.optimizer);
    json["sparse_optimizer"] = optimizer_to_json(options.sparse_optimizer);
    json["precision"] = options.precision == Precision::kBf16 ? "bf16" : "fp32";
  }
  return json;
}

std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace shoal
