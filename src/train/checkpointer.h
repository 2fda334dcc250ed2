#pragma once

#include <atomic>
#include <future>

#include "base/atomic_files.h"
#include "base/clock.h"
#include "shoal/options.h"
#include "state/checkpoint_folder.h"
#include "train/checkpoint_coordinator.h"
#include "train/position.h"

namespace shoal {

/// Decides when rank 0 takes a checkpoint, and writes it on a thread of its own while training goes on.
class Checkpointer {
 public:
  /// Everything that goes into one checkpoint.
  struct Task {
    std::shared_ptr<const Snapshot> snapshot;
    Position position;
    Json fingerprint;
    /// Saves the best model. It is not called if an earlier checkpoint has that model.
    std::function<void(const fs::path&)> save_model;
    CheckpointLinks links;  ///< They lead to the hosts that call `join_checkpoint`, if any do.
  };

  /// The checkpointer writes nothing if `run_folder` is empty. `resumed` is the checkpoint from which the run goes on.
  /// `after_each`, if set, is called on the writing thread when a checkpoint is complete.
  Checkpointer(const CheckpointOptions& options, const fs::path& run_folder, std::optional<Checkpoint> resumed,
               std::function<void()> after_each, std::shared_ptr<const PageStore> store);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { abandon(); }

  bool is_on() const { return checkpoints_.has_value(); }
  /// Returns the last checkpoint that was finished and waited for, or the one that was resumed.
  const std::optional<Checkpoint>& latest() const { return latest_; }
  /// Takes another checkpoint for the latest, because that was damaged. Call it when the checkpointer is not busy.
  void go_back_to(std::optional<Checkpoint> checkpoint);
  /// Returns whether the latest checkpoint is one that this object wrote.
  bool has_written() const { return has_written_; }
  /// Returns the run's object store, or null.
  const PageStore* store() const { return store_.get(); }
  /// Links the best model of the latest checkpoint elsewhere in the run folder, so that it outlasts that checkpoint.
  /// Call it when the run goes back to the checkpoint, which alone has the best model of that time.
  void hold_model();
  /// Returns the folder of the model that `hold_model` linked, if that model is of `step`.
  std::optional<fs::path> held_model(std::uint64_t step) const;

  std::uint64_t steps_until_due(std::uint64_t steps_taken) const;
  double seconds_between() const { return options_.seconds; }
  /// Returns whether to take a checkpoint now. `is_wanted` makes one due unless it would repeat the last.
  bool is_due(const Position& position, bool is_wanted);

  /// Returns whether the next checkpoint takes all table rows, or only those that changed.
  ReadMode read_mode() const;
  /// Starts writing a checkpoint. No new snapshot of the tables may be taken until one of the waits has ended.
  void start(Task task);
  /// Returns whether a checkpoint is being written. Like `wait`, it throws the error with which the writing failed.
  bool is_busy();
  void wait(const std::function<void()>& poll);
  /// Waits only until all hosts have read the snapshot, which may be long before the checkpoint has been uploaded.
  void wait_for_rows(const std::function<void()>& poll);
  bool has_failed() const { return has_failed_; }
  /// Returns whether the last checkpoint was given up, because files that it needed were gone and other hosts have the
  /// rows. Call it when the checkpointer is not busy.
  bool must_be_repeated() const { return failed_tries_ > 0; }
  /// Returns why a checkpoint had to be written whole since the last call, or an empty string. Call it when the
  /// checkpointer is not busy.
  std::string take_notice() { return std::exchange(notice_, ""); }
  /// Ends the writing soon, and leaves nothing of that checkpoint. Its links must not be waiting.
  void abandon() noexcept;
  /// Makes the next checkpoint a full one, because its snapshot will come from another parameter store.
  void require_full_checkpoint();

 private:
  /// Tells one position of a run from another, by its numbers of steps, validations and epochs.
  using Key = std::array<std::uint64_t, 3>;
  static Key key_of(const Position& position);

  /// The text of a JSON array to which records are only added, so that each checkpoint encodes only the new ones.
  struct GrowingList {
    void append(const Json& records);

    std::string text = "[]";
    std::size_t size = 0;
  };

  /// Writes a checkpoint. Returns nothing if it must be repeated.
  std::optional<Checkpoint> write(const Task& task, ReadMode read_mode);
  Checkpoint write_after(const Checkpoint* previous, const Task& task, ReadMode read_mode,
                         CheckpointCoordinator& others);
  void add_position(const Position& position, CheckpointWriter& writer);
  void adopt(std::optional<Checkpoint> written);

  CheckpointOptions options_;
  std::function<void()> after_each_;
  std::shared_ptr<const PageStore> store_;
  std::optional<CheckpointFolder> checkpoints_;
  std::optional<Checkpoint> latest_;
  std::optional<std::uint64_t> latest_best_;
  std::optional<std::uint64_t> started_best_;
  std::unique_ptr<StagedPath> held_folder_;
  std::optional<Checkpoint> held_;
  std::optional<std::uint64_t> held_best_;
  Key latest_key_{};
  Key started_key_{};
  bool knows_changes_ = false;
  bool has_written_ = false;
  bool has_failed_ = false;
  double started_at_ = now();
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> reads_rows_ = false;
  // While a checkpoint is being written, these four belong to its thread.
  GrowingList history_;
  GrowingList validations_;
  int failed_tries_ = 0;  ///< The tries in a row that found a file deleted or damaged.
  std::string notice_;
  std::future<std::optional<Checkpoint>> writing_;
};

}  // namespace shoal
