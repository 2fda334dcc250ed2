#include "report/run_sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "api/flag_values.h"
#include "base/file.h"
#include "base/text.h"
#include "metrics/metric_keys.h"
#include "report/html.h"
#include "train/profile.h"
#include "tune/search.h"

namespace shoal::html {
namespace {

using Table = std::vector<std::vector<std::string>>;
constexpr int kGrey = 6;

std::uint64_t count_of(const Json& value) { return value.is_number() && value > 0 ? value.get<std::uint64_t>() : 0; }

bool is_of_function(const Json& run) { return part_of(run, "settings").contains("train_func"); }

const char* loss_in(const Json& record, const std::string& label) {
  return part_of(record, validation_key("loss", label)).is_number() ? "loss" : "logloss";
}

bool is_multiclass(const Json& record, const std::string& label) {
  return main_metric(record, "valid_", label.empty() ? "" : "_" + label) == "accuracy";
}

std::vector<DataPoint> data_points_in(const Json& pairs) {
  return pairs.is_array() ? pairs.get<std::vector<DataPoint>>() : std::vector<DataPoint>();
}

/// Returns the seconds at which intervals began with a restart, or with another number of workers.
std::vector<double> changes_in(const Json& timeline) {
  std::vector<double> changes;
  for (std::size_t i = 1; i < timeline.size(); ++i) {
    const auto differs = [&](const char* key) { return timeline[i].at(key) != timeline[i - 1].at(key); };
    if (differs("restarts") || differs("workers")) changes.push_back(timeline[i - 1].at("seconds"));
  }
  return changes;
}

std::string restarts_card(const Json& run) {
  const std::uint64_t restarts = count_of(part_of(run, "restarts"));
  const Json& timeline = part_of(run, "timeline");
  Table rows = {{"After step", "At", "Then"}};
  for (std::size_t i = 1; i < timeline.size(); ++i) {
    const Json& before = timeline[i - 1];
    const bool restarted = timeline[i].at("restarts") != before.at("restarts");
    if (!restarted && timeline[i].at("workers") == before.at("workers")) continue;
    rows.push_back(
        {with_commas(count_of(before.at("step"))), format_duration(before.at("seconds")),
         (restarted ? "restarted with " : "went on with ") + counted(count_of(timeline[i].at("workers")), "worker")});
  }
  if (restarts == 0 && rows.size() == 1) return {};
  return card("Restarts", rows.size() > 1 ? table(rows) : "",
              fmt::format("The run survived {}.", counted(restarts, "restart")));
}

std::string time_split(const Json& profile) {
  if (profile.is_null()) return note("Train with --profile, or profile=True, to see where the time goes.");
  std::vector<Bar> bars;
  for (const Json& worker : profile.at("workers")) {
    bars.push_back({"worker " + worker.at("rank").dump()});
    for (const char* phase : kPhaseNames) bars.back().parts.push_back(worker.at("seconds").at(phase));
  }
  return card("Where the time goes", draw_bars({kPhaseNames.begin(), kPhaseNames.end()}, bars),
              describe_bottleneck(profile));
}

/// Draws a chart for each number that a training function reported.
std::string reported_charts(const Json& history) {
  constexpr std::size_t kMostCharts = 12;
  std::vector<std::string> keys;
  for (const Json& record : history) {
    for (const auto& [key, value] : record.items()) {
      const bool is_new = value.is_number() && key != "epoch" && key != "step" && std::ranges::count(keys, key) == 0;
      if (is_new && keys.size() < kMostCharts) keys.push_back(key);
    }
  }
  std::string charts;
  for (const std::string& key : keys) charts += draw({key, "report", {{"", data_points_of(history, "", key)}}});
  return charts;
}

/// Draws one label's validation metrics and curves. `label` is empty in a run that has only one.
std::string charts_of_label(const Json& run, const std::string& label) {
  const Json& validations = part_of(run, "validations");
  const Json kept = Json::array({part_of(run, "best")});
  const Json& curves =
      label.empty() ? part_of(run, "curves") : part_of(part_of(part_of(run, "curves"), "tasks"), label);
  const auto title = [&](const std::string& text) { return label.empty() ? text : text + " of " + label; };
  const auto points = [&](const Json& records, const char* metric) {
    return data_points_of(records, "step", validation_key(metric, label));
  };
  const auto over_steps = [&](const char* text, const char* metric) {
    return draw({title(text),
                 "step",
                 {{"", points(validations, metric)}, {"kept", points(kept, metric), 2, Series::Style::kDots}}});
  };
  const std::vector<DataPoint> calibration = data_points_in(part_of(curves, "calibration"));
  const double top = calibration.empty() ? 1 : std::max(calibration.back().first, calibration.back().second);
  return (label.empty() ? "" : over_steps("Validation loss", loss_in(kept[0], label))) +
         over_steps("Validation AUC", "auc") +
         (is_multiclass(kept[0], label) ? over_steps("Validation accuracy", "accuracy") : "") +
         draw({title("Validation ranking"),
               "step",
               {{"NDCG", points(validations, "ndcg")},
                {"MRR", points(validations, "mrr"), 1},
                {"hit rate", points(validations, "hit_rate"), 3}}}) +
         draw({title("Validation recall"),
               "step",
               {{"model", points(validations, "recall")},
                {"popularity", points(validations, "popularity_recall"), kGrey, Series::Style::kGuide}},
               "The share of a user's items that are among the top ones. The dashed line recommends the most frequent "
               "items."}) +
         draw({title("ROC"),
               "false positive rate",
               {{"chance", {{0, 0}, {1, 1}}, kGrey, Series::Style::kGuide},
                {"", data_points_in(part_of(curves, "roc"))}},
               "The share of positive rows that each threshold finds."}) +
         draw({title("Calibration"),
               "predicted rate",
               {{"perfect", {{0, 0}, {top, top}}, kGrey, Series::Style::kGuide}, {"", calibration}},
               "The true rate in groups of equally many rows."});
}

/// Returns a row for each of several labels, with the metrics of the model that was kept.
Table table_of_labels(const Json& run) {
  constexpr auto kMetrics = std::to_array<std::pair<const char*, const char*>>({{"Rows", "rows"},
                                                                                {"AUC", "auc"},
                                                                                {"Log loss", "logloss"},
                                                                                {"Accuracy", "accuracy"},
                                                                                {"RMSE", "rmse"},
                                                                                {"NDCG", "ndcg"},
                                                                                {"MRR", "mrr"},
                                                                                {"Hit rate", "hit_rate"}});
  const Json& best = part_of(run, "best");
  const Json& progressive = part_of(part_of(run, "progressive"), "tasks");
  Table rows = {{"Label", "Task", "Weight"}};
  for (const Json& label : run.at("labels"))
    rows.push_back({label.at("name"), label.at("task"), describe_value(label.at("weight"))});
  for (const auto& [heading, metric] : kMetrics) {
    std::vector<std::string> cells = {heading};
    for (const Json& label : run["labels"]) {
      const Json& value = best.is_null() ? part_of(part_of(progressive, label["name"]), metric)
                                         : part_of(best, validation_key(metric, label["name"].get<std::string>()));
      cells.push_back(value.is_number_float() ? fmt::format("{:.4f}", value.get<double>())
                      : value.is_number()     ? with_commas(count_of(value))
                                              : "");
    }
    if (std::all_of(cells.begin() + 1, cells.end(), std::mem_fn(&std::string::empty))) continue;
    for (std::size_t row = 0; row < rows.size(); ++row) rows[row].push_back(cells[row]);
  }
  return rows;
}

void add_settings(const std::string& prefix, const Json& settings, Table& rows) {
  for (const auto& [key, value] : settings.items()) {
    if (value.is_object()) add_settings(prefix + key + ".", value, rows);
    if (!value.is_object() && !value.empty())
      rows.push_back({prefix + key, value.is_number() ? value.dump() : describe_value(value)});
  }
}

}  // namespace

const Json& part_of(const Json& object, const std::string& key) {
  static const Json nothing;
  return object.contains(key) ? object[key] : nothing;
}

std::vector<DataPoint> data_points_of(const Json& records, const std::string& x, const std::string& y) {
  std::vector<DataPoint> data_points;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const Json across = x.empty() ? Json(i + 1) : part_of(records.at(i), x);
    if (const Json& up = part_of(records.at(i), y); across.is_number() && up.is_number())
      data_points.emplace_back(across, up);
  }
  return data_points;
}

std::string name_of_data(const Json& paths) {
  return fs::path(describe_value(paths.at(0))).filename().string() +
         (paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");
}

std::string title_of(const Json& run) {
  const Json& settings = part_of(run, "settings");
  if (is_of_function(run)) return describe_value(settings["train_func"]);
  const Json& model = part_of(run, "model");
  std::string name = model.contains("class")  ? describe_value(model["class"])
                     : model.contains("name") ? describe_value(model["name"])
                                              : "A PyTorch module";
  const Json& data = part_of(settings, "data");
  return data.empty() ? name : fmt::format("{} on {}", name, name_of_data(data));
}

std::string summary_of(const Json& run) {
  const std::string workers = counted(count_of(part_of(run, "workers")), "worker");
  const std::size_t records = part_of(run, "history").size();
  std::string text = is_of_function(run) ? fmt::format("{} from {}.", counted(records, "report"), workers)
                                         : fmt::format("{} over {} on {}, validated on {}.", counted(records, "epoch"),
                                                       counted(count_of(part_of(run, "train_rows")), "row"), workers,
                                                       with_commas(count_of(part_of(run, "valid_rows"))));
  if (const Json& best = part_of(run, "best"); !best.is_null())
    text += fmt::format(" The model is that of epoch {}.", count_of(best.at("epoch")));
  if (const Json& step = part_of(run, "resumed_at"); !step.is_null())
    text += fmt::format(" Times count from step {}, where it was resumed.", with_commas(count_of(step)));
  return text + (part_of(run, "complete") == false ? " The run did not finish." : "");
}

std::string run_tiles(const Json& run) {
  std::vector<Tile> all;
  const auto add_figure = [&](const std::string& label, const Json& value) {
    if (value.is_number_float()) all.push_back({label, fmt::format("{:.4f}", value.get<double>())});
  };
  const Json& best = part_of(run, "best");
  const Json& history = part_of(run, "history");
  add_figure("Validation AUC", part_of(best, "valid_auc"));
  add_figure("Validation log loss", part_of(best, "valid_logloss"));
  if (part_of(best, "valid_logloss").is_null()) add_figure("Validation loss", part_of(best, "valid_loss"));
  if (is_multiclass(best, "")) add_figure("Validation accuracy", best["valid_accuracy"]);
  const Json& top = part_of(part_of(run, "settings"), "top");
  add_figure(top.is_number() ? "Validation recall@" + top.dump() : "Validation recall", part_of(best, "valid_recall"));
  add_figure("Recall by popularity", part_of(best, "valid_popularity_recall"));
  add_figure("Coverage", part_of(best, "valid_coverage"));
  add_figure("Validation NDCG", part_of(best, "valid_ndcg"));
  add_figure("Validation MRR", part_of(best, "valid_mrr"));
  add_figure("Validation hit rate", part_of(best, "valid_hit_rate"));
  add_figure("Progressive AUC", part_of(part_of(run, "progressive"), "auc"));
  if (best.is_null() && !history.empty()) {
    for (const auto& [key, value] : history.back().items()) add_figure(key, all.size() < 4 ? value : Json());
  }
  if (const std::uint64_t rate = count_of(part_of(run, "rows_per_second")))
    all.push_back({"Rows a second", with_commas(rate)});
  if (run.contains("seconds")) all.push_back({"Time", format_duration(run["seconds"])});
  if (const Json& timeline = part_of(run, "timeline"); !timeline.empty() && timeline.back().at("table_rows") > 0)
    all.push_back({"Table rows at the end", with_commas(count_of(timeline.back()["table_rows"]))});
  all.push_back({"Restarts", with_commas(count_of(part_of(run, "restarts")))});
  return tiles(all);
}

std::string label_tables(const Json& run) {
  std::string markup = part_of(run, "labels").size() > 1 ? table(table_of_labels(run)) : "";
  if (!markup.empty() && !part_of(run, "best").is_null())
    markup += note("These are the kept model's figures on the validation rows.");
  for (const Json& label : part_of(run, "labels")) {
    if (label.at("task") != "multiclass") continue;
    Table rows = {{"Class"}};
    for (const Json& name : label.at("classes")) rows.emplace_back(1, name.get<std::string>());
    markup += folded(fmt::format("{} classes of {}", rows.size() - 1, describe_value(label.at("name"))), table(rows));
  }
  return markup;
}

std::string auto_choice(const Json& run) {
  const Json& choice = part_of(run, "auto");
  if (choice.is_null()) return {};
  const Json& trials = choice.at("trials");
  std::vector<std::string> lines;
  for (const Json& trial : trials) lines.push_back(trial.at("flags"));
  Table rows = {{"What each trial had of its own", "Validation loss"}};
  std::size_t chosen = 0;
  for (const std::string& own : without_common_flags(lines)) {
    const Json& trial = trials[rows.size() - 1];
    if (trial["flags"] == choice.at("flags")) chosen = rows.size();
    rows.push_back({own.empty() ? "nothing" : own,
                    trial.at("loss").is_null() ? "failed" : fmt::format("{:.4f}", trial["loss"].get<double>())});
  }
  return code(choice.at("flags").get<std::string>()) + (rows.size() > 1 ? table(rows, chosen) : "") +
         note("In place of --model auto, the flags at the top repeat the run without trials.");
}

std::string learning_charts(const Json& run) {
  const Json& history = part_of(run, "history");
  if (is_of_function(run)) return grid(reported_charts(history));
  const std::string loss = validation_key(loss_in(part_of(run, "best"), ""), "");
  std::string charts =
      draw({"Loss",
            "step",
            {{"batches", data_points_of(part_of(run, "timeline"), "step", "train_loss"), kGrey, Series::Style::kFaint},
             {"training", data_points_of(history, "step", "train_loss"), 1},
             {"validation", data_points_of(part_of(run, "validations"), "step", loss)}}});
  const Json& labels = part_of(run, "labels");
  if (labels.size() < 2) return grid(charts + charts_of_label(run, ""));
  for (const Json& label : labels) charts += charts_of_label(run, label.at("name"));
  return grid(charts);
}

std::string speed_charts(const Json& run) {
  const Json& timeline = part_of(run, "timeline");
  const std::vector<double> changes = changes_in(timeline);
  const bool has_table = !timeline.empty() && timeline.back().at("table_rows") > 0;
  return grid(draw({"Rows a second",
                    "seconds",
                    {{"", data_points_of(timeline, "seconds", "rows_per_second")}},
                    changes.empty() ? "" : "Dashes mark where the workers changed.",
                    true,
                    changes}) +
              draw({"Table rows",
                    "step",
                    {{"", data_points_of(has_table ? timeline : Json(), "step", "table_rows"), 2}},
                    "",
                    true}) +
              restarts_card(run) + time_split(part_of(run, "profile")));
}

std::string run_settings(const Json& run) {
  Table settings = {{"Setting", "Value"}};
  if (const Json& model = part_of(run, "model"); model.is_object()) add_settings("model.", model, settings);
  if (run.contains("settings")) add_settings("", run["settings"], settings);
  for (const char* key : {"workers", "threads", "hosts", "servers", "dense_strategy", "sparse_strategy"}) {
    if (run.contains(key)) settings.push_back({key, describe_value(run[key])});
  }
  Table columns = {{"Column", "Role"}};
  for (const Json& column : part_of(run, "columns")) columns.push_back({column.at("name"), column.at("role")});
  return code(run.value("invocation", "")) + folded("All settings", table(settings)) +
         (columns.size() > 1 ? folded(counted(columns.size() - 1, "column"), table(columns)) : "");
}

}  // namespace shoal::html
