#pragma once

#include "base/interruption.h"
#include "strategy/exchange.h"
#include "train/legacy.h"
#include "train/pace.h"

namespace shoal {

/// Keeps one attempt's work from being lost: it puts the earlier state in place, marks the model as training goes on,
/// and has checkpoints taken. Every host has one. The loop drives rank 0's, and that the others, through the team.
class Keeper final : public Safeguard {
 public:
  struct Setup {
    bool expects_restarts = true;
    bool can_start_over = true;  ///< Whether the first weights can be had again after a model was kept.
    std::function<bool()> wants_to_grow;
    /// What the front end keeps with the position, and how it hears where the run goes on.
    std::function<std::string()> notes;
    std::function<void(const Position&)> on_restored;
  };

  /// All hosts make it together, before their workers start. It sets `legacy.position`.
  Keeper(Setup setup, Legacy& legacy, Exchange& exchange, Trainee& trainee, Interruption& interruption,
         const Context& context);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  /// It must outlast the team.
  ~Keeper() override;

  /// On rank 0, before the loop runs.
  void lead(Team& team) { team_ = &team; }
  std::uint64_t steps_ahead(std::uint64_t steps_taken) override;
  bool should_pause() override;
  void mark(const Position& position) override;
  void note_kept(std::uint64_t steps_taken) override { legacy_.kept_at = steps_taken; }
  void rest(const Position& position, bool is_milestone) override;
  void finish(const Position& position) override;

  /// The other hosts' parts in a mark and in a checkpoint. `check` throws if the second has failed.
  void join_mark(std::uint64_t steps, std::vector<std::string> learners);
  void join_checkpoint(Reading reading);
  void check();

 private:
  std::optional<Snapshot> choose_snapshot(bool mark_is_whole);
  void restore();
  void put_mark(std::uint64_t steps, std::vector<std::string> learners, const Position& position);
  /// False if the mark cannot be saved.
  bool take_checkpoint();
  void await_checkpoint();
  /// The same, and then takes the checkpoint again if it came to nothing.
  void await_last_checkpoint();

  Setup setup_;
  Legacy& legacy_;
  Exchange& exchange_;
  Trainee& trainee_;
  Interruption& interruption_;
  const Context& context_;
  const Hosts& hosts_;
  std::string order_;
  Route route_;  ///< For the thread that saves rows.
  bool guards_;
  MarkPace pace_;
  std::uint64_t attempt_ = 0;
  Team* team_ = nullptr;
  std::future<void> sending_;
};

}  // namespace shoal
