#include "report/page.h"

#include <fmt/format.h>

#include "base/checks.h"
#include "base/messages.h"
#include "base/text.h"
#include "model/manifest.h"
#include "report/evaluation_section.h"
#include "report/html.h"
#include "report/run_sections.h"
#include "shoal/error.h"
#include "train/run_folder.h"
#include "tune/search.h"

namespace shoal {
namespace {

using html::part_of;
using html::Series;

/// Returns null if the file is not there.
Json read_record(const fs::path& path, int newest_version) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return nullptr;
  Json record = Json::parse(MappedFile(path).bytes(), nullptr, false);
  if (!part_of(record, "version").is_number()) throw InputError(fmt::format("{}: the file is damaged.", shown(path)));
  if (record["version"] > newest_version)
    throw_later_format(shown(path) + ": the file", record["version"].dump(), newest_version);
  return record;
}

std::string trials_over_time(const Json& search) {
  html::Chart chart{search.at("metric"), "epoch"};
  const std::vector<std::size_t> ranking = ranking_of(search);
  for (std::size_t place = ranking.size(); place-- > 0;) {
    const bool leads = place < 3;
    chart.series.push_back({fmt::format("trial {}", ranking[place] + 1),
                            html::data_points_of(search["trials"][ranking[place]].at("history"), "", chart.title),
                            leads ? static_cast<int>(place) : 6, leads ? Series::Style::kLine : Series::Style::kFaint});
  }
  return html::draw(std::move(chart));
}

std::string trials_along(const Json& dimension, const Json& search) {
  const std::string name = dimension.at("name");
  const std::string metric = search.at("metric");
  const Json& values = dimension.at("values");
  const bool is_listed = dimension.at("kind") == "grid" || dimension["kind"] == "choice";
  html::Chart chart{fmt::format("{} by {}", metric, name),
                    name,
                    {{"", {}, 6, Series::Style::kDots}, {"best", {}, 0, Series::Style::kDots}}};
  chart.is_logarithmic = dimension["kind"] == "loguniform";
  for (const Json& value : is_listed ? values : Json::array()) chart.categories.push_back(describe_value(value));
  for (std::size_t number = 0; number < search.at("trials").size(); ++number) {
    const Json& trial = search["trials"][number];
    const Json& value = trial.at("params").at(name);
    const double across =
        is_listed ? static_cast<double>(std::distance(values.begin(), std::find(values.begin(), values.end(), value)))
                  : value.get<double>();
    if (const Json& up = part_of(trial.at("metrics"), metric); up.is_number())
      chart.series[search.at("best") == number ? 1 : 0].data_points.emplace_back(across, up);
  }
  return html::draw(std::move(chart));
}

std::string failures_of(const Json& search) {
  std::string markup;
  for (const Json& trial : search.at("trials")) {
    if (!trial.at("error").is_null())
      markup += html::folded(describe_value(trial.at("name")) + " failed", html::code(describe_value(trial["error"])));
  }
  return markup;
}

}  // namespace

std::string page_of_run(const Json& run) {
  return html::page(html::title_of(run), html::summary_of(run),
                    html::run_tiles(run) + html::section("Labels", html::label_tables(run)) +
                        html::evaluation_section(part_of(run, "evaluation")) +
                        html::section("What auto chose", html::auto_choice(run)) +
                        html::section("Learning", html::learning_charts(run)) +
                        html::section("Speed", html::speed_charts(run)) +
                        html::section("To repeat this run", html::run_settings(run)));
}

std::string page_of_search(const Json& search, const Json& best) {
  const Json& trials = search.at("trials");
  const std::string metric = search.at("metric");
  const bool has_best = !search.at("best").is_null();
  std::vector<html::Tile> tiles;
  if (has_best) {
    const Json& winner = trials.at(search["best"].get<std::size_t>());
    tiles.push_back({"Best " + metric, describe_value(winner.at("metrics").at(metric))});
    for (const auto& [name, value] : winner.at("params").items()) tiles.push_back({name, describe_value(value)});
  }
  tiles.push_back({"Time", format_duration(search.at("seconds"))});
  std::string summary;
  for (const char* status : {"finished", "stopped", "failed", "running", "pending"}) {
    const auto count =
        std::count_if(trials.begin(), trials.end(), [&](const Json& each) { return each.at("status") == status; });
    if (count > 0) summary += fmt::format("{}{} {}", summary.empty() ? "" : ", ", count, status);
  }

  std::string charts = trials_over_time(search);
  for (const Json& dimension : search.at("space")) charts += trials_along(dimension, search);
  std::string markup =
      html::tiles(tiles) +
      html::section("Trials",
                    html::grid(charts) + html::table(table_of_search(search), has_best ? 1 : 0) + failures_of(search));
  if (!best.is_null()) {
    markup += html::section("The best trial", html::run_tiles(best) + html::label_tables(best) +
                                                  html::learning_charts(best) + html::speed_charts(best)) +
              html::evaluation_section(part_of(best, "evaluation")) +
              html::section("What auto chose", html::auto_choice(best)) +
              html::section("To repeat the best trial", html::run_settings(best));
  }
  return html::page(fmt::format("A search of {}", counted(trials.size(), "trial")),
                    fmt::format("{}.{}", summary, best.is_null() ? "" : " The best is " + html::title_of(best) + "."),
                    markup + html::section("To repeat the search", html::code(search.value("invocation", ""))));
}

Json read_run(const fs::path& folder) {
  Json run = read_record(folder / kRecordFile, kFunctionRunVersion);
  if (run.is_null()) return run;
  if (const Json activity = read_record(folder / kActivityFile, kActivityVersion); !activity.is_null())
    run.update(activity);
  // Only these few keys of a model are used, which mean the same in all its versions.
  const Json model = read_record(folder / RunFolder::kModelFolder / kManifest, INT32_MAX);
  for (const char* key : {"model", "columns", "labels"}) {
    if (model.contains(key)) run[key] = model[key];
  }
  return run;
}

std::string page_of_folder(const fs::path& folder, const Json& evaluation) {
  const auto read_with_evaluation = [&](const fs::path& path) {
    Json run = read_run(path);
    if (!run.is_null()) run["evaluation"] = evaluation;
    return run;
  };
  try {
    if (const Json search = read_record(folder / kSearchFile, kSearchVersion); !search.is_null()) {
      const Json& best = search.at("best");
      return page_of_search(search, best.is_null() ? Json() : read_with_evaluation(folder / name_of_trial(best)));
    }
    if (const Json run = read_with_evaluation(folder); !run.is_null()) return page_of_run(run);
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("{}: a record in it is damaged: {}", shown(folder), printable(error.what())));
  }
  if (std::error_code ignored; !fs::exists(folder, ignored))
    throw NotFoundError(fmt::format("{}: there is no such folder.", shown(folder)));
  throw InputError(
      format_message("{}: holds no record of a run or a search. Name the folder that {--out} named.", shown(folder)));
}

}  // namespace shoal
