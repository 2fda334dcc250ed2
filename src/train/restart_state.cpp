#include "train/restart_state.h"

namespace shoal {

bool RestartState::load_kept_model(Trainable& trainable) {
  const std::optional<std::uint64_t> best = position.best_step();
  if (const std::optional<fs::path> held = best && best != kept_at ? checkpointer.held_model(*best) : std::nullopt) {
    trainable.adopt(*held);
    kept_at = best;
  }
  return kept_at.has_value();
}

bool RestartState::start_checkpoint(const Trainable& trainable, const CheckpointLinks& links) {
  const std::optional<std::uint64_t> best = restore_point->position.best_step();
  if (best && best != kept_at && !checkpointer.held_model(*best)) return false;
  checkpointer.start({restore_point->snapshot, restore_point->position, fingerprint.to_json(),
                      [&trainable](const fs::path& folder) { trainable.save(folder, false); }, links});
  return true;
}

}  // namespace shoal
