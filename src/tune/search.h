#pragma once

#include <memory>
#include <optional>

#include "base/atomic_files.h"
#include "base/clock.h"
#include "base/file.h"
#include "shoal/context.h"
#include "tune/space.h"

namespace shoal {

inline constexpr const char* kSearchFile = "search.json";
inline constexpr int kSearchVersion = 1;

/// The options of a hyperparameter search: its space, its metric, successive halving and its folder.
struct SearchOptions {
  std::vector<Dimension> space;
  int samples = 1;
  std::uint64_t seed = 0;
  std::string metric;          ///< If it is empty, the first usual metric that a trial reports is used.
  std::string mode;            ///< It is "min" or "max", or empty to follow the metric's name.
  std::optional<int> halving;  ///< One of this many trials goes on from each rung.
  int grace = 1;               ///< The number of records up to the first rung.
  std::optional<int> max_concurrent;
  std::string out;  ///< If it is empty, the search has a temporary folder, which goes with it.
  bool resume = false;
  bool overwrite = false;
  std::string invocation;
  std::string settings;  ///< What all trials share, as text that a resumed search must match.
};

/// Keeps the state of a hyperparameter search: its trials, their records and its folder. It decides which trials stop
/// early, but runs none: whoever runs them reports their records. Trials are numbered from 0.
class Search {
 public:
  /// Checks the options and draws the trials. It does not touch the folder yet.
  explicit Search(SearchOptions options);

  /// Lets trials of the engine be compared by the metric that picks their best models, if they all have the same and no
  /// other is named. Throws if they rank in different ways, or if that metric depends on label weights that differ.
  void default_to_selected_metric(const std::vector<TrainOptions>& trials);

  /// Locks the folder and, if the search is resumed, loads what it had finished there.
  void open();
  /// Saves the search, and unlocks the folder.
  void close();

  const std::vector<Point>& points() const { return points_; }
  const fs::path& folder() const { return folder_; }
  fs::path folder_of(std::size_t trial) const;
  std::vector<std::size_t> unfinished() const;
  /// Returns the most trials to run at once on this many CPUs.
  std::size_t concurrency_for(std::size_t cpus) const;

  void begin(std::size_t trial);
  /// Stores the record with that index in the trial's history. Returns whether the trial is to stop.
  bool add_record(std::size_t trial, std::size_t index, const Json& record);
  /// Ends a trial. `outcome` has the "error", or else the "history", the "metrics" of the result, and whether the trial
  /// "was_cut_short".
  void end(std::size_t trial, const Json& outcome, const Context& context);

  /// Returns the first of the trials that have ended with the best value of a metric, if any has one.
  std::optional<std::size_t> best_by(const std::string& metric, const std::string& mode) const;
  /// Returns the content of search.json, which docs/reference/formats.md describes.
  Json to_json() const;

 private:
  void load_earlier(const Json& earlier);
  void clear_trials() const;
  /// Chooses the metric and the mode from `record` unless they are given. It throws if a final record lacks the metric.
  void resolve_metric(const Json& record, bool is_final);
  /// Returns the record's metric, with the sign that makes more better.
  std::optional<double> objective_of(const Json& record) const;
  /// Returns the best objective among a trial's first `records`, or nothing if it has fewer.
  std::optional<double> best_objective_within(const Json& trial, std::size_t records) const;
  std::optional<std::size_t> best() const { return best_by(options_.metric, options_.mode); }
  void save() const;

  SearchOptions options_;
  bool guesses_mode_ = options_.mode.empty();
  /// Without a metric in the options, the first of these that a trial reports is used.
  std::vector<std::string> usual_metrics_ = {"valid_auc", "valid_loss", "valid_logloss",
                                             "val_loss",  "loss",       "train_loss"};
  std::vector<Point> points_;
  std::vector<Json> trials_;
  std::vector<double> began_at_;
  std::vector<bool> was_told_to_stop_;
  std::unique_ptr<StagedPath> temporary_;
  fs::path folder_;
  std::optional<File> lock_;
  double opened_at_ = now();
};

/// Returns the name of a trial's folder.
std::string name_of_trial(std::size_t trial);
/// Returns a parameter's value or a metric as it is shown.
std::string describe_value(const Json& value);
/// Returns a heading, and a row for each trial, the best first.
std::vector<std::vector<std::string>> table_of_search(const Json& search);
/// Returns the trials' numbers, the best first.
std::vector<std::size_t> ranking_of(const Json& search);

}  // namespace shoal
