#include "train/legacy.h"

namespace shoal {

bool Legacy::recall_kept(Trainee& trainee) {
  const std::optional<std::uint64_t> best = position.best_step();
  if (const std::optional<fs::path> held = best && best != kept_at ? checkpointer.held_model(*best) : std::nullopt) {
    trainee.adopt(*held);
    kept_at = best;
  }
  return kept_at.has_value();
}

bool Legacy::start_checkpoint(const Trainee& trainee, Route route) {
  const std::optional<std::uint64_t> best = mark->position.best_step();
  if (best && best != kept_at && !checkpointer.held_model(*best)) return false;
  checkpointer.start({mark->snapshot, mark->position, identity.to_json(),
                      [&trainee](const fs::path& folder) { trainee.save(folder, false); }, std::move(route)});
  return true;
}

}  // namespace shoal
