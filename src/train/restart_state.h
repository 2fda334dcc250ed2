#pragma once

#include "train/checkpointer.h"
#include "train/fingerprint.h"
#include "train/loop.h"

namespace shoal {

/// A snapshot in memory with the loop's position, to which a run can go back without reading a checkpoint.
struct RestorePoint {
  std::shared_ptr<const Snapshot> snapshot;
  /// A random number that is the same on all hosts that took the snapshot together.
  std::uint64_t attempt = 0;
  std::size_t hosts = 1;  ///< The number of hosts that together have all its rows.
  Position position;      ///< It is set only on rank 0.
};

/// The state that outlasts a restart: what one attempt at a run leaves to the next. An attempt lasts as long as its
/// workers do. Only `restore_point` is used on ranks other than 0.
struct RestartState {
  RestartState(const CheckpointOptions& options, const fs::path& run_folder, const std::optional<Checkpoint>& resumed,
               std::function<void()> after_checkpoint, std::shared_ptr<const PageStore> store)
      : fingerprint(resumed ? RunFingerprint(*resumed) : RunFingerprint()),
        checkpointer(options, run_folder, resumed, std::move(after_checkpoint), std::move(store)) {}

  /// Lets the trainable take the best model from the latest checkpoint, if that is where the model is. Returns false if
  /// no model has been kept.
  bool load_kept_model(Trainable& trainable);
  /// Starts a checkpoint of the restore point. Returns false if the best model of that time is no longer to be had.
  bool start_checkpoint(const Trainable& trainable, const CheckpointLinks& links);

  std::optional<RestorePoint> restore_point;
  RunFingerprint fingerprint;
  Checkpointer checkpointer;
  std::optional<Snapshot> warm;  ///< What the run starts from, if not from new weights.
  Position position;
  TrainingCost cost;
  std::optional<std::uint64_t> kept_at;  ///< The step of the model that the trainable has kept.
};

}  // namespace shoal
