#include "tune/search.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/atomic_files.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "base/url.h"
#include "metrics/metric_keys.h"
#include "options/table.h"
#include "prepare/ranking_options.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

constexpr std::string_view kSearchFormat = "shoal-search";

bool has_number(const Json& record, const std::string& key) { return record.contains(key) && record[key].is_number(); }

/// Returns a record's metric with the sign that makes more better, or nothing if the record lacks it.
std::optional<double> objective(const Json& record, const std::string& metric, const std::string& mode) {
  if (!has_number(record, metric)) return std::nullopt;
  return record[metric].get<double>() * (mode == "max" ? 1 : -1);
}

bool has_ended(const Json& trial) { return trial.at("status") == "finished" || trial.at("status") == "stopped"; }

/// A trial that failed, or has not ended, has no objective.
std::optional<double> objective_of_trial(const Json& trial, const std::string& metric, const std::string& mode) {
  return has_ended(trial) ? objective(trial.at("metrics"), metric, mode) : std::nullopt;
}

/// Returns the key of the metric that picks a run's best model, if that is not AUC or the loss.
std::string selected_key(const TrainOptions& options) {
  if (!options.loop.select.empty()) return validation_key(without_validation_prefix(options.loop.select));
  return effective_top(options) ? "valid_ndcg" : options.model.name == kAutoModel ? "valid_logloss" : "";
}

/// Returns what decides which rows a run holds out for ranking, and what its NDCG means.
std::pair<std::optional<int>, std::string> way_of_ranking(const TrainOptions& options) {
  const std::optional<int> top = effective_top(options);
  return {top, top ? options.group : ""};
}

std::string describe_params(const Json& params) {
  std::string text;
  for (const auto& [name, value] : params.items()) text += fmt::format("  {}={}", name, describe_value(value));
  return text;
}

}  // namespace

Search::Search(SearchOptions options)
    : options_(std::move(options)), points_(points_of(options_.space, options_.samples, options_.seed)) {
  if (!options_.mode.empty()) require_choice("--mode", options_.mode, {"min", "max"});
  if (options_.metric.empty() && !options_.mode.empty()) throw InputError(format_message("{--mode} needs {--metric}."));
  if (!options_.metric.empty() && options_.mode.empty()) options_.mode = mode_for(options_.metric);
  if (!options_.metric.empty() && options_.mode.empty())
    throw InputError(
        format_message("say with {--mode} whether {} is best at its min or its max.", in_quotes(options_.metric)));
  if (options_.halving) require(*options_.halving >= 2, "--halving", "at least 2", *options_.halving);
  require(options_.grace >= 1, "--grace", "at least 1", options_.grace);
  if (options_.max_concurrent)
    require(*options_.max_concurrent >= 1, "--max-concurrent", "at least 1", *options_.max_concurrent);
  if (is_url(options_.out)) throw InputError(format_message("a search's {--out} must be a folder, and not a URL."));
  if (options_.resume && (options_.out.empty() || options_.overwrite))
    throw InputError(format_message("{--resume} needs {--out}, and cannot be used with {--overwrite}."));
  for (std::size_t trial = 0; trial < points_.size(); ++trial) {
    trials_.push_back({{"name", name_of_trial(trial)},
                       {"params", points_[trial].params},
                       {"status", "pending"},
                       {"seconds", 0},
                       {"error", nullptr},
                       {"metrics", Json::object()},
                       {"history", Json::array()}});
  }
  began_at_.resize(trials_.size());
  was_told_to_stop_.resize(trials_.size());
}

void Search::default_to_selected_metric(const std::vector<TrainOptions>& trials) {
  const auto all_share = [&](const auto& value_of) {
    return std::ranges::all_of(trials, [&](const TrainOptions& each) { return value_of(each) == value_of(trials[0]); });
  };
  if (!all_share(way_of_ranking)) {
    throw InputError(format_message(
        "the trials differ in {--top} or in its {--group}, so their validations cannot be compared. Give "
        "all the same. The listwise loss ranks even without {--top}."));
  }
  if (!options_.metric.empty() || trials.empty()) return;
  const std::string selected = all_share(selected_key) ? selected_key(trials[0]) : "";
  const bool is_loss = selected == "valid_loss" || selected == "valid_logloss";
  // A record may have only one of the losses, and either name then stands for that.
  if (is_loss) std::erase(usual_metrics_, "valid_auc");
  if (!selected.empty()) usual_metrics_.insert(usual_metrics_.begin(), selected);
  const bool compares_sums = selected.empty() || is_loss || selected == "valid_ndcg";
  if (compares_sums && !all_share(std::mem_fn(&TrainOptions::label_weights))) {
    throw InputError(
        format_message("the trials differ in {--label-weight}, so their losses cannot be compared. Name one label's "
                       "metric with {--metric}, as in valid_auc_LABEL."));
  }
}

void Search::open() {
  if (options_.out.empty()) temporary_ = make_scratch_folder({});
  folder_ = temporary_ ? temporary_->path() : fs::path(options_.out);
  check_writable_folder(folder_);
  File lock = lock_folder(folder_);
  std::error_code ignored;
  const bool holds_search = fs::exists(folder_ / kSearchFile, ignored);
  if (!holds_search && (RunFolder::holds_result(folder_) || fs::exists(folder_of(0), ignored)))
    throw InputError(format_message("{}: holds something else than a search. Choose another {--out}.", shown(folder_)));
  if (holds_search && options_.resume) {
    load_earlier(Json::parse(MappedFile(folder_ / kSearchFile).bytes(), nullptr, false));
  } else if (holds_search && options_.overwrite) {
    clear_trials();
  } else if (holds_search) {
    throw InputError(
        format_message("{}: already holds a search. Choose another {--out}, or pass {--resume} to go on with it or "
                       "{--overwrite} to replace it.",
                       shown(folder_)));
  }
  lock_.emplace(std::move(lock));
  save();
}

void Search::load_earlier(const Json& earlier) {
  const std::string file = shown(folder_ / kSearchFile);
  try {
    if (earlier.at("format") != kSearchFormat) throw InputError(file + ": is not a search of Shoal's.");
    if (earlier.at("version") > kSearchVersion)
      throw_later_format(file + ": the search", earlier.at("version").dump(), kSearchVersion);
    const Json& trials = earlier.at("trials");
    if (earlier.at("space") != Json::parse(to_text(shoal::to_json(options_.space))) ||
        earlier.at("seed") != options_.seed || trials.size() > trials_.size()) {
      throw InputError(
          file +
          format_message(
              ": the search had another space or seed, or more samples. Undo the change, or choose another {--out}."));
    }
    if (earlier.at("settings") != to_json()["settings"]) {
      throw InputError(
          format_message("{}: the search had other settings. Undo the change, or choose another {--out}. It was: {}",
                         file, printable(earlier.at("invocation").get<std::string>())));
    }
    for (std::size_t trial = 0; trial < trials.size(); ++trial) {
      for (auto& [key, value] : trials_[trial].items()) value = trials[trial].at(key);
      if (!has_ended(trials_[trial])) trials_[trial].update({{"status", "pending"}, {"error", nullptr}});
    }
    opened_at_ -= earlier.at("seconds").get<double>();
  } catch (const Json::exception&) {
    throw InputError(file + ": the file is damaged.");
  }
  for (const Json& trial : trials_) {
    if (has_ended(trial)) resolve_metric(trial["metrics"], true);
  }
}

void Search::clear_trials() const {
  std::error_code ignored;
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder_, ignored), {})) {
    const std::string name = path.filename();
    const bool is_trial =
        name.starts_with("trial-") && name.size() > 8 && std::all_of(name.begin() + 6, name.end(), is_digit);
    if (is_trial) remove_folder(path);
  }
}

void Search::close() {
  if (!lock_) return;
  for (Json& trial : trials_) {
    if (trial["status"] == "running") trial["status"] = "pending";
  }
  save();
  lock_.reset();
}

fs::path Search::folder_of(std::size_t trial) const { return folder_ / name_of_trial(trial); }

std::vector<std::size_t> Search::unfinished() const {
  std::vector<std::size_t> numbers;
  for (std::size_t trial = 0; trial < trials_.size(); ++trial) {
    if (!has_ended(trials_[trial])) numbers.push_back(trial);
  }
  return numbers;
}

std::size_t Search::concurrency_for(std::size_t cpus) const {
  const auto most = static_cast<std::size_t>(options_.max_concurrent.value_or(INT32_MAX));
  return std::max<std::size_t>(std::min({cpus, most, trials_.size()}), 1);
}

void Search::begin(std::size_t trial) {
  trials_.at(trial)["status"] = "running";
  began_at_[trial] = now();
}

bool Search::add_record(std::size_t trial, std::size_t index, const Json& record) {
  Json& history = trials_.at(trial)["history"];
  while (history.size() > index) history.erase(history.size() - 1);
  history[index] = record;
  resolve_metric(record, false);
  if (!options_.halving) return false;

  const auto factor = static_cast<std::size_t>(*options_.halving);
  auto rung = static_cast<std::size_t>(options_.grace);
  while (rung <= index) rung *= factor;
  const std::optional<double> own = best_objective_within(trials_[trial], rung);
  if (rung != index + 1 || !own) return false;
  std::size_t there = 0;
  std::size_t ahead = 0;
  for (const Json& other : trials_) {
    const std::optional<double> theirs = best_objective_within(other, rung);
    there += theirs ? 1 : 0;
    ahead += theirs > own ? 1 : 0;
  }
  return was_told_to_stop_[trial] = ahead >= divide_up(there, factor);
}

void Search::end(std::size_t trial, const Json& outcome, const Context& context) {
  Json& own = trials_.at(trial);
  const double seconds = now() - began_at_[trial];
  own["seconds"] = own["seconds"].get<double>() + seconds;
  if (outcome.contains("error")) {
    own.update({{"status", "failed"}, {"error", outcome["error"]}});
  } else {
    const bool was_stopped = was_told_to_stop_[trial] && outcome.at("was_cut_short");
    own.update({{"status", was_stopped ? "stopped" : "finished"},
                {"metrics", outcome.at("metrics")},
                {"history", outcome.at("history")}});
    resolve_metric(own["metrics"], true);
  }
  save();
  const std::string start = fmt::format("trial {} of {}", trial + 1, trials_.size());
  if (outcome.contains("error")) {
    const std::string error = own["error"];
    return warn(context, printable(fmt::format("{} failed{}: {}", start, describe_params(own["params"]),
                                               error.substr(0, error.find('\n')))));
  }
  inform(context, printable(fmt::format("{:<15} {} {}{}  {}{}", start, options_.metric,
                                        describe_value(own["metrics"].value(options_.metric, Json())),
                                        describe_params(own["params"]), format_duration(seconds),
                                        own["status"] == "stopped" ? "  stopped"
                                        : best() == trial          ? "  best"
                                                                   : "")));
}

void Search::resolve_metric(const Json& record, bool is_final) {
  const auto usual = std::ranges::find_if(usual_metrics_, [&](const auto& key) { return has_number(record, key); });
  if (options_.metric.empty() && usual != usual_metrics_.end()) options_.mode = mode_for(options_.metric = *usual);
  // Only a record tells whether the last word of a key such as "valid_auc_loss" is the name of a label.
  if (const std::string mode = mode_for(options_.metric, labels_in(record));
      guesses_mode_ && !mode.empty() && record.contains(options_.metric))
    options_.mode = mode;
  if (!is_final || has_number(record, options_.metric)) return;
  for (const std::string& label : labels_in(record)) {
    if (const std::string key = options_.metric + "_" + label; record.contains(key)) {
      throw InputError(format_message("with several labels, {--metric} must say whose it is, as in {}, but is {}.",
                                      in_quotes(key), in_quotes(options_.metric)));
    }
  }
  if (record.contains(options_.metric)) return;
  std::vector<std::string> keys;
  for (const auto& [key, value] : record.items()) {
    if (value.is_number()) keys.push_back(key);
  }
  const std::string known = keys.empty() ? "It reports no numbers." : fmt::format("It has {}.", listed(keys));
  if (options_.metric.empty())
    throw InputError(format_message("say with {--metric} what to compare the trials by. {}", known));
  throw InputError(fmt::format("a trial's result has no {}.{} {}", in_quotes(options_.metric),
                               suggestion(options_.metric, keys), known));
}

std::optional<double> Search::objective_of(const Json& record) const {
  return objective(record, options_.metric, options_.mode);
}

std::optional<double> Search::best_objective_within(const Json& trial, std::size_t records) const {
  const Json& history = trial["history"];
  std::optional<double> greatest;
  for (std::size_t i = 0; history.size() >= records && i < records; ++i)
    greatest = std::max(greatest, objective_of(history[i]));
  return greatest;
}

std::optional<std::size_t> Search::best_by(const std::string& metric, const std::string& mode) const {
  const auto own = [&](const Json& trial) { return objective_of_trial(trial, metric, mode); };
  const auto found = std::ranges::max_element(trials_, {}, own);
  if (found == trials_.end() || !own(*found)) return std::nullopt;
  return found - trials_.begin();
}

Json Search::to_json() const {
  const std::optional<std::size_t> first = best();
  return {{"format", kSearchFormat},
          {"version", kSearchVersion},
          {"invocation", options_.invocation},
          {"space", shoal::to_json(options_.space)},
          {"seed", options_.seed},
          {"settings", in_hex(hash_bytes(options_.settings))},
          {"metric", options_.metric},
          {"mode", options_.mode},
          {"seconds", now() - opened_at_},
          {"best", first ? Json(*first) : Json()},
          {"trials", trials_}};
}

void Search::save() const {
  // A temporary folder is only for the models.
  if (temporary_) return;
  write_file(folder_ / kSearchFile, to_text(to_json()));
  std::error_code ignored;
  const fs::path link = folder_ / RunFolder::kModelFolder;
  if (fs::is_symlink(link, ignored)) fs::remove(link, ignored);
  if (const std::optional<std::size_t> first = best();
      first && fs::exists(folder_of(*first) / RunFolder::kModelFolder, ignored))
    fs::create_directory_symlink(fs::path(name_of_trial(*first)) / RunFolder::kModelFolder, link, ignored);
}

std::string name_of_trial(std::size_t trial) { return fmt::format("trial-{:03}", trial + 1); }

std::string describe_value(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  if (value.is_null()) return "-";
  return unquoted(value);
}

std::vector<std::size_t> ranking_of(const Json& search) {
  const Json& trials = search.at("trials");
  const std::string metric = search.at("metric");
  std::vector<std::size_t> order(trials.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t trial) {
    return objective_of_trial(trials[trial], metric, search.at("mode"));
  });
  return order;
}

std::vector<std::vector<std::string>> table_of_search(const Json& search) {
  const std::string metric = search.at("metric");
  std::vector<std::vector<std::string>> rows = {{"trial"}};
  for (const Json& dimension : search.at("space")) rows[0].push_back(dimension.at("name"));
  rows[0].insert(rows[0].end(), {metric, "epochs", "seconds", "status"});
  for (const std::size_t number : ranking_of(search)) {
    const Json& trial = search["trials"][number];
    std::vector<std::string>& row = rows.emplace_back(1, std::to_string(number + 1));
    for (const Json& value : trial.at("params")) row.push_back(describe_value(value));
    row.insert(row.end(),
               {describe_value(trial.at("metrics").value(metric, Json())), std::to_string(trial.at("history").size()),
                fmt::format("{:.1f}", trial.at("seconds").get<double>()),
                search.at("best") == number ? "best" : trial.at("status").get<std::string>()});
  }
  return rows;
}

}  // namespace shoal
