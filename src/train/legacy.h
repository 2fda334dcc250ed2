#pragma once

#include "train/checkpointer.h"
#include "train/identity.h"
#include "train/loop.h"

namespace shoal {

/// The state to which a run can go back without reading a checkpoint.
struct Mark {
  std::shared_ptr<const Snapshot> snapshot;
  std::uint64_t attempt = 0;  ///< The same on all hosts that made it together.
  std::size_t hosts = 1;      ///< That together have all its rows.
  Position position;          ///< On rank 0.
};

/// What one attempt at a run leaves to the next. An attempt lasts as long as its workers do. All but `mark` counts only
/// on rank 0.
struct Legacy {
  Legacy(const CheckpointOptions& options, const fs::path& run_folder, const std::optional<Checkpoint>& resumed,
         std::function<void()> after_checkpoint)
      : identity(resumed ? Identity(*resumed) : Identity()),
        checkpointer(options, run_folder, resumed, std::move(after_checkpoint)) {}

  /// Lets the trainee take the best model from the latest checkpoint, if that is where it is. False if no model has
  /// been kept.
  bool recall_kept(Trainee& trainee);
  /// Starts a checkpoint of the mark. False if the best model of that time is no longer to be had.
  bool start_checkpoint(const Trainee& trainee, Route route);

  std::optional<Mark> mark;
  Identity identity;
  Checkpointer checkpointer;
  std::optional<Snapshot> warm;  ///< What the run starts from, if not from new weights.
  Position position;
  Effort effort;
  std::optional<std::uint64_t> kept_at;  ///< The step of the model that the trainee has kept.
};

}  // namespace shoal
