#include "api/membership.h"

#include <fmt/format.h>

#include "api/devices.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "shoal/shoal.h"

namespace shoal {

Membership::Membership(const TrainOptions& options, Setup setup, Context context)
    : options_(options),
      setup_(std::move(setup)),
      interruption_(context.cancelled),
      own_context_{std::move(context.log), std::move(context.progress), [this] { return poll(), false; },
                   std::move(context.warn)},
      context_(own_context_),
      recovery_(options.recovery,
                static_cast<std::size_t>(setup_.launch ? setup_.launch->world_size : options.resources.workers)) {
  recovery_.count_from(setup_.earlier_restarts);
  if (setup_.launch) setup_.launch->least_size = options.recovery.min_workers.value_or(setup_.launch->world_size);
  form();
  const int workers = options_.resources.workers;
  if (process_group_ && rank() == 0 && workers != 1 && workers != setup_.launch->world_size) {
    warn(context_, format_message("{--workers} is {}, but each of the {} ranks is one worker.", workers,
                                  setup_.launch->world_size));
  }
}

void Membership::form() {
  if (setup_.launch) {
    process_group_ = std::make_unique<ProcessGroup>(*setup_.launch, version(), setup_.settings,
                                                    ProcessGroup::Deadlines{*options_.join_timeout, options_.timeout},
                                                    own_context_, setup_.has_devices);
    context_ = process_group_->context();
    recovery_.found(process_group_->workers(), now());
    // Rank 0 ends the run for all, once it is saved.
    if (rank() != 0) interruption_.defer(options_.timeout);
  } else {
    alone_ = Hosts(recovery_.workers());
  }
  try {
    plan_ = uses_gpus(options_) ? StrategyPlan::for_devices(hosts())
                                : StrategyPlan(options_.strategy, hosts(), setup_.can_move_tables);
    place_workers();
  } catch (...) {
    announce(std::current_exception());
    throw;
  }
}

void Membership::place_workers() {
  const std::size_t workers = hosts().own_workers().size();
  const std::size_t rows = static_cast<std::size_t>(options_.loop.batch_size) * workers;
  const std::size_t cores = divide_up(usable_cores(), process_group_ ? process_group_->hosts_on_own_cores() : 1);
  placement_.emplace(Resources{static_cast<int>(workers), options_.resources.threads},
                     std::min(cores, setup_.most_cores.value_or(SIZE_MAX)),
                     plan_.is_fully_async() ? rows : rows / hosts().workers());
}

void Membership::poll() {
  if (const std::optional<int> other = process_group_ ? process_group_->control().who_asked_to_stop() : std::nullopt)
    interruption_.request(std::make_exception_ptr(Interrupted(fmt::format("rank {} was interrupted.", *other))));
  interruption_.poll();
  if (process_group_ && rank() != 0 && interruption_.is_pending()) process_group_->control().ask_to_stop();
}

std::shared_ptr<Exchange> Membership::make_exchange(std::size_t replicas) const {
  // A replica that spins would take the core from the threads that it waits for.
  const bool spins = placement_->fits() && !plan_.makes_requests() && hosts().count() == 1;
  const auto group =
      ReplicaGroup::make(placement_->workers, replicas, spins,
                         {&hosts(), process_group_ ? process_group_->mesh() : nullptr}, Arena::kModelShare);
  return std::make_shared<Exchange>(
      group, plan_, process_group_ ? process_group_->access() : NetworkAccess{.secret = Secret::random()},
      options_.clip);
}

bool Membership::wants_to_grow() const {
  return recovery_.wants_to_grow(now()) && (!process_group_ || process_group_->control().has_late_joiner());
}

void Membership::recover() {
  for (std::exception_ptr cause = std::current_exception();;) {
    announce(cause);
    interruption_.defer(0);
    interruption_.poll();
    try {
      std::rethrow_exception(cause);
    } catch (const WorkerLost& loss) {
      recovery_.after_loss(loss, !is_launched(), now());
      if (rank() == 0 || loss.rank() == 0) {
        warn(context_, format_message("{} The run goes on{}.", loss.message(),
                                      is_launched() ? " when the ranks have met again"
                                                    : " with " + counted(recovery_.workers(), "worker")));
      }
    } catch (const ScaleUpRequested&) {
      recovery_.grow(now());
    }
    context_ = own_context_;
    process_group_.reset();
    try {
      return form();
    } catch (const WorkerLost&) {
      cause = std::current_exception();
    }
  }
}

void Membership::announce(const std::exception_ptr& error) const {
  if (process_group_) process_group_->announce(error);
}

}  // namespace shoal
