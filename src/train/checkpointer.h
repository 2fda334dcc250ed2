#pragma once

#include <atomic>
#include <future>

#include "base/clock.h"
#include "shoal/options.h"
#include "state/checkpoint_folder.h"
#include "state/reshard.h"
#include "train/position.h"

namespace shoal {

/// Says when rank 0 takes a checkpoint, and writes it on a thread of its own while training goes on.
class Checkpointer {
 public:
  struct Task {
    std::shared_ptr<const Snapshot> snapshot;
    Position position;
    Json fingerprint;
    /// Saves the best model. It is not called if that can be had from a checkpoint.
    std::function<void(const fs::path&)> save_model;
    RowTransport transport;  ///< To the hosts that `send_rows`, if any do.
  };

  /// It writes nothing if `run_folder` is empty. `resumed` is the checkpoint from which the run goes on.
  /// `after_each`, if set, is the last part of writing one.
  Checkpointer(const CheckpointOptions& options, const fs::path& run_folder, std::optional<Checkpoint> resumed,
               std::function<void()> after_each);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { abandon(); }

  bool is_on() const { return checkpoints_.has_value(); }
  /// The last that was finished and waited for, or that was resumed.
  const std::optional<Checkpoint>& latest() const { return latest_; }
  /// The run goes back to the latest checkpoint, which alone has the best model of that time. This links the model's
  /// files elsewhere in the run folder, so that they outlast the checkpoint.
  void hold_model();
  /// The folder of the model that is held, if it is of that step.
  std::optional<fs::path> held_model(std::uint64_t step) const;

  std::uint64_t steps_until_due(std::uint64_t steps_taken) const;
  double seconds_between() const { return options_.seconds; }
  /// `is_wanted` makes one due unless it would repeat the last.
  bool is_due(const Position& position, bool is_wanted);

  /// Which rows the next one takes.
  ReadMode read_mode() const;
  /// The snapshot's tables must not be marked again until it is no longer busy.
  void start(Task task);
  /// These two throw the error with which the writing failed.
  bool is_busy();
  void wait(const std::function<void()>& poll);
  bool has_failed() const { return has_failed_; }
  /// Whether the last one came to nothing, because files that it needed were gone and other hosts have the rows. Call
  /// it when it is not busy.
  bool must_be_repeated() const { return misses_ > 0; }
  /// Why one had to be written whole since this was last called, or nothing. Call it when it is not busy.
  std::string take_notice() { return std::exchange(notice_, ""); }
  /// Ends the writing soon, and leaves nothing of it. Its route must not be waiting.
  void abandon() noexcept;
  /// The next snapshot is of other parameter store.
  void start_afresh();

  /// Another host's part in a checkpoint.
  static void send_rows(const Snapshot& snapshot, ReadMode read_mode, const RowTransport& transport);

 private:
  /// Tells one position of a run from another.
  using Key = std::array<std::uint64_t, 3>;
  static Key key_of(const Position& position);

  /// The text of a JSON array to which records are only added.
  struct GrowingList {
    void append(const Json& records);

    std::string text = "[]";
    std::size_t size = 0;
  };

  /// Unset if it must be repeated.
  std::optional<Checkpoint> write(const Task& task, ReadMode read_mode);
  Checkpoint write_after(const Checkpoint* previous, const Task& task, ReadMode read_mode);
  void add_position(const Position& position, CheckpointWriter& writer);
  void adopt(std::optional<Checkpoint> written);

  CheckpointOptions options_;
  std::function<void()> after_each_;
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
  bool has_failed_ = false;
  double started_at_ = now();
  std::atomic<bool> abandoned_ = false;
  // While a checkpoint is being written, these four belong to its thread.
  GrowingList history_;
  GrowingList validations_;
  int misses_ = 0;  ///< Tries in a row that found a file deleted or damaged.
  std::string notice_;
  std::future<std::optional<Checkpoint>> writing_;
};

}  // namespace shoal
