#pragma once

#include "train/checkpointer.h"
#include "train/fingerprint.h"
#include "train/loop.h"

namespace shoal {

/// The state to which a run can go back without reading a checkpoint.
struct RestorePoint {
  std::shared_ptr<const Snapshot> snapshot;
  std::uint64_t attempt = 0;  ///< The same on all hosts that made it together.
  std::size_t hosts = 1;      ///< That together have all its rows.
  Position position;          ///< On rank 0.
};

/// What one attempt at a run leaves to the next. An attempt lasts as long as its workers do. All but `restore_point`
/// counts only on rank 0.
struct RestartState {
  RestartState(const CheckpointOptions& options, const fs::path& run_folder, const std::optional<Checkpoint>& resumed,
               std::function<void()> after_checkpoint)
      : fingerprint(resumed ? RunFingerprint(*resumed) : RunFingerprint()),
        checkpointer(options, run_folder, resumed, std::move(after_checkpoint)) {}

  /// Lets the trainable take the best model from the latest checkpoint, if that is where it is. False if no model has
  /// been kept.
  bool recall_kept(Trainable& trainable);
  /// Starts a checkpoint of the mark. False if the best model of that time is no longer to be had.
  bool start_checkpoint(const Trainable& trainable, RowTransport transport);

  std::optional<RestorePoint> restore_point;
  RunFingerprint fingerprint;
  Checkpointer checkpointer;
  std::optional<Snapshot> warm;  ///< What the run starts from, if not from new weights.
  Position position;
  TrainingCost cost;
  std::optional<std::uint64_t> kept_at;  ///< The step of the model that the trainable has kept.
};

}  // namespace shoal
