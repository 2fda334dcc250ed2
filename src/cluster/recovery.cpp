#include "cluster/recovery.h"

#include <utility>

#include "base/checks.h"
#include "base/messages.h"

namespace shoal {

void check(const RecoveryOptions& options, int workers) {
  if (const std::optional<int> least = options.min_workers)
    require(*least >= 1 && *least <= workers, "--workers", "MIN:MAX with MIN from 1 to MAX",
            fmt::format("{}:{}", *least, workers));
}

Recovery::Recovery(const RecoveryOptions& options, std::size_t most_workers)
    : options_(options),
      least_(options.min_workers ? static_cast<std::size_t>(*options.min_workers) : most_workers),
      most_(most_workers),
      workers_(most_workers),
      pause_(options.cool_down) {}

void Recovery::after_loss(const WorkerLost& loss, bool may_shrink, double now) {
  const auto give_up = [&](const Message& reason) { throw WorkerError(loss.rank(), loss.message() + reason); };
  const bool is_exhausted = dynamic_cast<const ResourcesExhausted*>(&loss) != nullptr;
  const bool is_soon = changed_at_ && now < *changed_at_ + options_.cool_down;
  const bool shrinks = may_shrink && workers_ > least_ && (is_exhausted || is_soon);
  // A failed try to grow loses no work, so it does not count as a restart.
  const bool was_growing = std::exchange(has_grown_, false) && loss.step() == 0;
  if (!(shrinks && (is_exhausted || was_growing))) {
    if (restarts_ >= options_.max_restarts)
      give_up(restarts_ == 0
                  ? ""
                  : format_message(" The run ends after {}: see {--max-restarts}.", counted(restarts_, "restart")));
    ++restarts_;
  }

  constexpr int kMostLossesAtOneStep = 3;
  losses_at_step_ = loss.step() && loss.step() == lost_at_ && !shrinks ? losses_at_step_ + 1 : 1;
  lost_at_ = loss.step();
  if (losses_at_step_ == kMostLossesAtOneStep)
    give_up(fmt::format(" It happened there {} times in a row, so the run ends.", kMostLossesAtOneStep));
  if (shrinks) shrink_to(workers_ - 1, now);
  changed_at_ = now;
}

void Recovery::shrink_to(std::size_t workers, double now) {
  // The pause is short again once the workers have lasted for longer than it.
  if (changed_at_ && now > *changed_at_ + pause_ && workers_ == most_) pause_ = options_.cool_down;
  workers_ = workers;
  grows_at_ = now + std::exchange(pause_, 2 * pause_);
}

void Recovery::found(std::size_t workers, double now) {
  if (workers < workers_) shrink_to(workers, now);
  workers_ = workers;
}

void Recovery::grow(double now) {
  workers_ = most_;
  has_grown_ = true;
  changed_at_ = now;
}

}  // namespace shoal
