#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/metrics.h"
#include "train/report_json.h"

namespace shoal {

/// How far the loop has come. All that it decides follows from this and the options.
struct Position {  // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  std::uint64_t steps = 0;
  std::uint64_t epoch_rows = 0;  ///< Trained on since the last entry of the history.
  double epoch_loss = 0;         ///< Summed over those.
  std::vector<EpochRecord> history;
  std::vector<Validation> validations;
  std::optional<Validation> best;
  Json curves;        ///< Of that validation.
  std::string notes;  ///< The front end's.
  std::string order;  ///< Empty if the order of the rows is the same on any hosts. Otherwise it names the hosts.
  bool was_told_to_stop = false;  ///< By a callback. A run that is resumed goes on.
  std::uint64_t evictions = 0;
  std::optional<std::pair<Scale, Histogram>> progressive;

  void add_progressive(Scale scale, const Histogram& more);
  std::optional<std::uint64_t> best_step() const { return best ? std::optional(best->step) : std::nullopt; }
  std::uint64_t rows_trained() const;
  /// Copies what a report shares with it.
  void fill(TrainReport& report) const;

  /// The lists leave out the records before `first_epoch` and `first_validation`.
  Json to_json(std::size_t first_epoch = 0, std::size_t first_validation = 0) const;
  static Position from_json(const Json& json);
};

}  // namespace shoal
