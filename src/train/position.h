#pragma once

#include <optional>
#include <string>
#include <vector>

#include "metrics/task_metrics.h"
#include "train/report_json.h"

namespace shoal {

/// How far the training loop has come: its step, its history and its validations. All its decisions follow from this
/// and the options, so checkpoints store it.
struct Position {  // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  std::uint64_t steps = 0;
  std::uint64_t epoch_rows = 0;  ///< The rows trained on since the last entry of the history.
  double epoch_loss = 0;         ///< The sum of those rows' losses.
  std::vector<EpochRecord> history;
  std::vector<Validation> validations;
  std::optional<Validation> best;
  Json curves;        ///< The curves of the best validation.
  std::string notes;  ///< What the front end keeps with the position.
  /// It is empty if the order of the rows is the same on any hosts. Otherwise it has the number of workers on each.
  std::string order;
  bool was_told_to_stop = false;  ///< Whether a callback asked to stop. A run that is resumed goes on.
  std::uint64_t evictions = 0;
  std::vector<TaskHistogram> progressive;  ///< It is empty unless the run is progressive.
  Json stream{};  ///< In a snapshot of a run that follows a stream, this says how far that has been used.

  void add_progressive(const Heads& heads, const std::vector<Histogram>& more);
  std::optional<std::uint64_t> best_step() const { return best ? std::optional(best->step) : std::nullopt; }
  std::uint64_t rows_trained() const;
  /// Copies into `report` what it shares with the position.
  void fill(TrainReport& report) const;

  /// Returns the position as JSON. Its lists leave out the records before `first_epoch` and `first_validation`.
  Json to_json(std::size_t first_epoch = 0, std::size_t first_validation = 0) const;
  static Position from_json(const Json& json);
};

}  // namespace shoal
