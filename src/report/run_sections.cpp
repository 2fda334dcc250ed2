#include "report/run_sections.h"

#include <fmt/format.h>

#include "base/file.h"
#include "base/text.h"
#include "report/html.h"
#include "train/profile.h"
#include "tune/search.h"

namespace shoal::html {
namespace {

using Table = std::vector<std::vector<std::string>>;
constexpr int kGrey = 6;

std::uint64_t count_of(const Json& value) { return value.is_number() && value > 0 ? value.get<std::uint64_t>() : 0; }

bool is_of_function(const Json& run) { return part_of(run, "settings").contains("train_func"); }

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
  if (profile.is_null())
    return R"(<p class="note">Train with --profile, or profile=True, to see where the time goes.</p>)";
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

std::string title_of(const Json& run) {
  const Json& settings = part_of(run, "settings");
  if (is_of_function(run)) return describe_value(settings["train_func"]);
  const Json& model = part_of(run, "model");
  std::string name = model.contains("class")  ? describe_value(model["class"])
                     : model.contains("name") ? describe_value(model["name"])
                                              : "A PyTorch module";
  const Json& data = part_of(settings, "data");
  if (data.empty()) return name;
  return fmt::format("{} on {}{}", name, fs::path(describe_value(data.at(0))).filename().string(),
                     data.size() > 1 ? fmt::format(" and {} more", data.size() - 1) : "");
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

std::string learning_charts(const Json& run) {
  const Json& history = part_of(run, "history");
  if (is_of_function(run)) return grid(reported_charts(history));
  const Json& validations = part_of(run, "validations");
  const Json kept = Json::array({part_of(run, "best")});
  const std::string loss = part_of(kept[0], "valid_loss").is_number() ? "valid_loss" : "valid_logloss";
  const std::vector<DataPoint> calibration = data_points_in(part_of(part_of(run, "curves"), "calibration"));
  const double top = calibration.empty() ? 1 : std::max(calibration.back().first, calibration.back().second);
  return grid(
      draw({"Loss",
            "step",
            {{"batches", data_points_of(part_of(run, "timeline"), "step", "train_loss"), kGrey, Series::Style::kFaint},
             {"training", data_points_of(history, "step", "train_loss"), 1},
             {"validation", data_points_of(validations, "step", loss)}}}) +
      draw({"Validation AUC",
            "step",
            {{"", data_points_of(validations, "step", "valid_auc")},
             {"kept", data_points_of(kept, "step", "valid_auc"), 2, Series::Style::kDots}}}) +
      draw({"ROC",
            "false positive rate",
            {{"chance", {{0, 0}, {1, 1}}, kGrey, Series::Style::kGuide},
             {"", data_points_in(part_of(part_of(run, "curves"), "roc"))}},
            "The share of positive rows that each threshold finds."}) +
      draw({"Calibration",
            "predicted rate",
            {{"perfect", {{0, 0}, {top, top}}, kGrey, Series::Style::kGuide}, {"", calibration}},
            "The true rate in groups of equally many rows."}));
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
