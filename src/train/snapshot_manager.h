#pragma once

#include "base/interruption.h"
#include "strategy/exchange.h"
#include "train/restart_state.h"
#include "train/snapshot_interval.h"

namespace shoal {

/// Keeps one attempt's work from being lost: it puts the earlier state in place, marks the model as training goes on,
/// and has checkpoints taken. Every host has one. The loop drives rank 0's, and that the others, through the executor.
class SnapshotManager final : public SnapshotHooks {
 public:
  struct Setup {
    bool expects_restarts = true;
    bool can_start_over = true;  ///< Whether the first weights can be had again after a model was kept.
    std::function<bool()> wants_to_grow;
    /// What the front end keeps with the position, and how it hears where the run goes on.
    std::function<std::string()> notes;
    std::function<void(const Position&)> on_restored;
  };

  /// All hosts make it together, before their workers start. It sets `restart_state.position`.
  SnapshotManager(Setup setup, RestartState& restart_state, Exchange& exchange, Trainable& trainable,
                  Interruption& interruption, const Context& context);
  SnapshotManager(const SnapshotManager&) = delete;
  SnapshotManager& operator=(const SnapshotManager&) = delete;
  /// It must outlast the executor.
  ~SnapshotManager() override;

  /// On rank 0, before the loop runs.
  void lead(Executor& executor) { executor_ = &executor; }
  std::uint64_t steps_ahead(std::uint64_t steps_taken) override;
  bool should_pause() override;
  void take_snapshot(const Position& position) override;
  void note_kept(std::uint64_t steps_taken) override { restart_state_.kept_at = steps_taken; }
  void on_pause(const Position& position, bool is_milestone) override;
  void finish(const Position& position) override;

  /// The other hosts' parts in a mark and in a checkpoint. `check` throws if the second has failed.
  void join_snapshot(std::uint64_t steps, std::vector<std::string> learners);
  void join_checkpoint(ReadMode read_mode);
  void check();

 private:
  std::optional<Snapshot> choose_snapshot(bool snapshot_is_whole);
  void restore();
  void store_snapshot(std::uint64_t steps, std::vector<std::string> learners, const Position& position);
  /// False if the mark cannot be saved.
  bool take_checkpoint();
  void await_checkpoint();
  /// The same, and then takes the checkpoint again if it came to nothing.
  void await_last_checkpoint();

  Setup setup_;
  RestartState& restart_state_;
  Exchange& exchange_;
  Trainable& trainable_;
  Interruption& interruption_;
  const Context& context_;
  const Hosts& hosts_;
  std::string order_;
  RowTransport transport_;  ///< For the thread that saves rows.
  bool guards_;
  SnapshotInterval interval_;
  std::uint64_t attempt_ = 0;
  Executor* executor_ = nullptr;
  std::future<void> sending_;
};

}  // namespace shoal
