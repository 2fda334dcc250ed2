#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "base/file.h"
#include "shoal/context.h"
#include "tune/space.h"

namespace shoal {

struct SearchOptions {
  std::vector<Dimension> space;
  int samples = 1;
  std::uint64_t seed = 0;
  std::string metric;          ///< Empty: the first usual one that a trial gives.
  std::string mode;            ///< "min" or "max". Empty: as the metric's name suggests.
  std::optional<int> halving;  ///< Of so many trials, one goes on from each rung.
  int grace = 1;               ///< The records up to the first rung.
  std::optional<int> max_concurrent;
  std::string out;  ///< Empty: a temporary folder, which goes with the search.
  bool resume = false;
  bool overwrite = false;
  std::string invocation;
  std::string settings;  ///< What all trials share, as text that a resumed search must match.
};

/// The trials of a search, and its folder. Whoever runs them tells it how they fare. Trials are numbered from 0.
class Search {
 public:
  /// It touches nothing yet.
  explicit Search(SearchOptions options);

  /// Takes the folder, and what an earlier search has finished there if it is resumed.
  void open();
  /// Saves, and frees the folder.
  void close();

  const std::vector<Point>& points() const { return points_; }
  const fs::path& folder() const { return folder_; }
  fs::path folder_of(std::size_t trial) const;
  std::vector<std::size_t> unfinished() const;
  /// How many trials to run at once on so many CPUs, at most.
  std::size_t width_for(std::size_t cpus) const;

  void begin(std::size_t trial);
  /// Of the record with that place in the trial's history. Returns whether the trial is to stop.
  bool hear(std::size_t trial, std::size_t index, const Json& record);
  /// `outcome` has the "error", or else the "history", the "metrics" of the result, and whether it "was_cut_short".
  void end(std::size_t trial, const Json& outcome, const Context& context);

  /// docs/formats.md describes it.
  Json to_json() const;

 private:
  void take_up(const Json& earlier);
  void clear_trials() const;
  /// Throws if the record lacks the metric.
  void resolve_metric(const Json& record, bool is_final);
  /// More is better.
  std::optional<double> merit_of(const Json& record) const;
  std::optional<double> merit_by(const Json& trial, std::size_t records) const;
  std::optional<std::size_t> best() const;
  void save() const;

  SearchOptions options_;
  std::vector<Point> points_;
  std::vector<Json> trials_;
  std::vector<double> began_at_;
  std::vector<bool> was_told_to_stop_;
  std::unique_ptr<StagedPath> temporary_;
  fs::path folder_;
  std::optional<File> lock_;
  double opened_at_ = now();
};

/// "min" or "max", as its name suggests, or nothing.
std::string mode_for(std::string_view metric);
/// That of its folder.
std::string name_of_trial(std::size_t trial);
/// How a parameter's value or a metric is shown.
std::string describe_value(const Json& value);
/// A heading, and a row for each trial, the best first.
std::vector<std::vector<std::string>> table_of_search(const Json& search);
/// Their places, the best first.
std::vector<std::size_t> ranking_of(const Json& search);

}  // namespace shoal
