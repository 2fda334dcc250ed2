#include "api/crew.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/report.h"
#include "base/text.h"
#include "shoal/shoal.h"

namespace shoal {

Crew::Crew(const TrainOptions& options, Setup setup, Context context)
    : options_(options),
      setup_(std::move(setup)),
      interruption_(context.cancelled),
      own_context_{std::move(context.log), std::move(context.progress), [this] { return poll(), false; }},
      context_(own_context_),
      recovery_(options.recovery,
                static_cast<std::size_t>(setup_.launch ? setup_.launch->world_size : options.resources.workers)) {
  recovery_.count_from(setup_.earlier_restarts);
  if (setup_.launch) setup_.launch->least_size = options.recovery.min_workers.value_or(setup_.launch->world_size);
  form();
  const int workers = options_.resources.workers;
  if (fleet_ && rank() == 0 && workers != 1 && workers != setup_.launch->world_size) {
    warn(context_,
         fmt::format("--workers is {}, but each of the {} ranks is one worker.", workers, setup_.launch->world_size));
  }
}

void Crew::form() {
  if (setup_.launch) {
    fleet_ = std::make_unique<Fleet>(*setup_.launch, version(), setup_.settings,
                                     Fleet::Deadlines{*options_.join_timeout, options_.timeout}, own_context_);
    context_ = fleet_->context();
    recovery_.found(fleet_->workers(), now());
    // Rank 0 ends the run for all, once it is saved.
    if (rank() != 0) interruption_.put_off(options_.timeout);
  } else {
    alone_ = Hosts(recovery_.workers());
  }
  try {
    plan_ = Plan(options_.strategy, hosts(), setup_.can_move_tables);
    const std::size_t workers = hosts().own_workers().size();
    const std::size_t rows = static_cast<std::size_t>(options_.loop.batch_size) * workers;
    placement_.emplace(Resources{static_cast<int>(workers), options_.resources.threads},
                       std::min(usable_cores(), setup_.most_cores.value_or(SIZE_MAX)),
                       plan_.is_free() ? rows : rows / hosts().workers());
  } catch (...) {
    announce(std::current_exception());
    throw;
  }
}

void Crew::poll() {
  if (const std::optional<int> other = fleet_ ? fleet_->link().who_asked_to_stop() : std::nullopt)
    interruption_.request(std::make_exception_ptr(Interrupted(fmt::format("rank {} was interrupted.", *other))));
  interruption_.poll();
  if (fleet_ && rank() != 0 && interruption_.is_pending()) fleet_->link().ask_to_stop();
}

std::shared_ptr<Exchange> Crew::make_exchange(std::size_t lanes) const {
  // A lane that spins would take the core from the threads that it waits for.
  const bool spins = placement_->fits() && !plan_.makes_requests() && hosts().count() == 1;
  const auto group =
      Group::make(placement_->workers, lanes, spins, {&hosts(), fleet_ ? fleet_->mesh() : nullptr}, Arena::kModelShare);
  return std::make_shared<Exchange>(group, plan_, fleet_ ? fleet_->access() : Access{.secret = Secret::random()},
                                    options_.clip);
}

bool Crew::wants_to_grow() const {
  return recovery_.wants_to_grow(now()) && (!fleet_ || fleet_->link().has_latecomer());
}

void Crew::regroup() {
  for (std::exception_ptr cause = std::current_exception();;) {
    announce(cause);
    interruption_.put_off(0);
    interruption_.poll();
    try {
      std::rethrow_exception(cause);
    } catch (const WorkerLost& loss) {
      recovery_.after_loss(loss, !is_launched(), now());
      if (rank() == 0 || loss.rank() == 0) {
        warn(context_, fmt::format("{} The run goes on{}.", loss.what(),
                                   is_launched() ? " when the ranks have met again"
                                                 : " with " + counted(recovery_.workers(), "worker")));
      }
    } catch (const Growing&) {
      recovery_.grow(now());
    }
    context_ = own_context_;
    fleet_.reset();
    try {
      return form();
    } catch (const WorkerLost&) {
      cause = std::current_exception();
    }
  }
}

void Crew::announce(const std::exception_ptr& error) const {
  if (fleet_) fleet_->announce(error);
}

}  // namespace shoal
