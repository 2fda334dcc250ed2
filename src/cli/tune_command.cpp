#include "cli/tune_command.h"

#include <fmt/format.h>

#include "base/checks.h"
#include "base/cpu.h"
#include "base/json.h"
#include "graph/catalog.h"
#include "metrics/metric_keys.h"
#include "tune/file_trials.h"

namespace shoal::cli {
namespace {

/// Returns the options that `shoal train` would have with the flags of one point of the search.
TrainOptions options_at(const Point& point, const TuneCommand& command) {
  std::vector<std::string> words = command.common;
  words.insert(words.begin(), "train");
  for (const auto& [name, value] : point.params.items()) {
    const std::string text = value.is_boolean() ? "" : "=" + unquoted(value);
    if (value != false) words.insert(std::ranges::find(words, "--"), fmt::format("--{}{}", name, text));
  }
  return std::get<TrainCommand>(parse_arguments(words, nullptr, /*prefers_auto=*/false)).options;
}

/// The names of several labels are known only once the data has been read, so the search checks those later.
void check_metric(const std::string& metric) {
  std::vector<std::string> known(kMetricKeys.size());
  std::ranges::transform(kMetricKeys, known.begin(), [](const MetricKey& each) { return validation_key(each.name); });
  if (std::ranges::any_of(known, [&](const std::string& key) { return metric.starts_with(key + "_"); })) return;
  known.emplace_back("train_loss");
  if (!metric.empty()) require_choice("--metric", metric, known);
}

SearchOptions search_options_of(const TuneCommand& command) {
  check_metric(command.search.metric);
  SearchOptions options = command.search;
  options.settings = to_text(command.common);
  return options;
}

}  // namespace

CommandSearch::CommandSearch(const TuneCommand& command, Console& console)
    : search(search_options_of(command)), out_(command.search.out), json_(command.json), console_(console) {
  for (const Point& point : search.points()) trials.push_back(options_at(point, command));
  search.default_to_selected_metric(trials);
  search.open();
  for (std::size_t trial = 0; !out_.empty() && trial < trials.size(); ++trial) {
    trials[trial].out = search.folder_of(trial);
    trials[trial].resume = trials[trial].checkpoints.keep > 0;
    trials[trial].overwrite = !trials[trial].resume;
  }
}

void CommandSearch::announce(std::size_t cpus) {
  console_.print(
      fmt::format("search   {} to run, on {}", counted(search.unfinished().size(), "trial"), counted(cpus, "CPU")));
}

void CommandSearch::abandon() {
  search.close();
  if (!out_.empty()) console_.print("go on with the search by adding --resume");
}

void CommandSearch::finish() {
  search.close();
  const Json result = search.to_json();
  const bool has_best = !result["best"].is_null();
  const char* use = !trials.empty() && is_retrieval(trials[0].model) ? "recommend" : "predict";
  const std::string saved = out_.empty()
                                ? "saved    nothing: pass --out DIR to keep the models\n"
                                : fmt::format("saved    {0}: shoal {1} {0} takes the best model\n", shown(out_), use);
  console_.print_result(json_ ? to_text(result) : aligned(table_of_search(result)) + (has_best ? saved : ""));
  if (!has_best) throw Error("no trial has given a result.");
}

void execute(const TuneCommand& command, Console& console) {
  CommandSearch opened(command, console);
  const std::size_t cpus = command.cpus ? static_cast<std::size_t>(*command.cpus) : usable_cores();
  opened.announce(cpus);
  try {
    tune_files(opened.search, opened.trials, cpus, console.context());
  } catch (const Interrupted&) {
    opened.abandon();
    throw;
  }
  opened.finish();
}

}  // namespace shoal::cli
