#pragma once

#include "base/interruption.h"
#include "strategy/exchange.h"
#include "train/restart_state.h"
#include "train/snapshot_interval.h"

namespace shoal {

/// Keeps the work of one attempt from being lost: it restores the earlier state, takes snapshots in memory as training
/// goes on, and starts checkpoints.
///
/// Every host has one. The training loop drives rank 0's, which drives the others through the executor.
class SnapshotManager final : public SnapshotHooks {
 public:
  /// The recovery settings of the run, and the front end's callbacks for snapshots.
  struct Setup {
    bool expects_restarts = true;
    bool can_start_over = true;  ///< Whether the initial weights can be had again after a model was kept.
    std::function<bool()> wants_to_grow;
    /// Returns what the front end wants stored with the position.
    std::function<std::string()> notes;
    std::function<void(const Position&)> on_restored;  ///< Tells the front end where the run goes on.
    std::function<Json()> stream_position{};           ///< This is set if the run follows a stream.
    /// Finds the checkpoint to go back to anew, and reads all its files, after another host has found one damaged.
    std::function<std::optional<Checkpoint>()> reopen_checkpoint{};
  };

  /// Restores the earlier state, and sets `restart_state.position`. All hosts make their managers together, before
  /// their workers start.
  SnapshotManager(Setup setup, RestartState& restart_state, Exchange& exchange, Trainable& trainable,
                  Interruption& interruption, const Context& context);
  SnapshotManager(const SnapshotManager&) = delete;
  SnapshotManager& operator=(const SnapshotManager&) = delete;
  /// The manager must outlast the executor.
  ~SnapshotManager() override;

  /// Sets the executor. Call it on rank 0, before the loop runs.
  void lead(Executor& executor) { executor_ = &executor; }
  std::uint64_t steps_ahead(std::uint64_t steps_taken) override;
  bool should_pause() override;
  void take_snapshot(const Position& position) override;
  void note_kept(std::uint64_t steps_taken) override { restart_state_.kept_at = steps_taken; }
  void on_pause(const Position& position, bool is_milestone) override;
  void on_idle(const Position& position) override;
  void finish(const Position& position) override;

  /// Takes another host's part in a snapshot that rank 0 has begun.
  void join_snapshot(std::uint64_t steps, std::vector<std::string> worker_states);
  /// Starts another host's part in rank 0's checkpoint.
  void join_checkpoint(ReadMode read_mode);
  /// Throws if that part has failed.
  void check();

 private:
  std::optional<Snapshot> choose_snapshot(bool snapshot_is_whole);
  void restore();
  /// Takes a snapshot on all hosts. No checkpoint may be reading the last one's rows.
  void replace_snapshot(const Position& position);
  void store_snapshot(std::uint64_t steps, std::vector<std::string> worker_states, const Position& position);
  /// Starts a checkpoint of the last snapshot. Returns false if that snapshot cannot be saved.
  bool take_checkpoint();
  void await_checkpoint();
  /// Waits for the checkpoint, and takes it again if it was given up.
  void await_last_checkpoint();

  Setup setup_;
  RestartState& restart_state_;
  Exchange& exchange_;
  Trainable& trainable_;
  Interruption& interruption_;
  const Context& context_;
  const Hosts& hosts_;
  std::string order_;
  CheckpointLinks links_;
  bool is_enabled_;
  SnapshotInterval interval_;
  std::uint64_t attempt_ = 0;
  Executor* executor_ = nullptr;
  std::atomic<bool> is_abandoned_ = false;
  std::future<void> writing_;
};

}  // namespace shoal
