#include "optim/schedule.h"

#include <cmath>
#include <numbers>

#include "base/checks.h"
#include "base/messages.h"
#include "options/table.h"

namespace shoal {

Schedule::Kind Schedule::kind_of(const ScheduleOptions& options) {
  return static_cast<Kind>(choice_index("--schedule", options.name));
}

void check_schedule(const LoopOptions& options) {
  using Kind = Schedule::Kind;
  const ScheduleOptions& own = options.schedule;
  const Kind kind = Schedule::kind_of(own);
  const auto refuse_if = [&](bool is_idle, const char* flag) {
    if (is_idle)
      throw InputError(
          format_message("{} does not apply to the {} schedule. Set {--schedule}.", Message::option(flag), own.name));
  };
  refuse_if(own.decay && kind == Kind::kConstant, "--decay");
  refuse_if(own.decay_every && kind != Kind::kStep, "--decay-every");
  refuse_if(own.decay_patience && kind != Kind::kPlateau, "--decay-patience");
  if (kind == Kind::kCosine && !options.epochs && !options.max_steps)
    throw InputError(
        format_message("the cosine schedule needs the length of the run. Set {--epochs} or {--max-steps}."));
}

Schedule::Schedule(const ScheduleOptions& options, const RunProgress& progress)
    : kind_(kind_of(options)),
      warmup_(static_cast<std::uint64_t>(options.warmup)),
      period_(options.decay_every ? static_cast<std::uint64_t>(*options.decay_every) : progress.epoch_steps),
      decay_(options.decay.value_or(kind_ == Kind::kCosine ? 0 : 0.1)),
      plateaus_(progress.plateaus) {
  if (kind_ == Kind::kCosine) period_ = std::max(progress.all_steps, warmup_ + 1) - warmup_;
}

double Schedule::factor(std::uint64_t steps_taken) const {
  if (kind_ == Kind::kCosine && steps_taken >= warmup_) {
    const double done = static_cast<double>(steps_taken - warmup_) / static_cast<double>(period_);
    return decay_ + (1 - decay_) * (1 + std::cos(std::numbers::pi * done)) / 2;
  }
  const std::uint64_t periods = kind_ == Kind::kStep ? steps_taken / period_ : 0;
  const double decayed = std::pow(decay_, kind_ == Kind::kPlateau ? plateaus_ : static_cast<double>(periods));
  return steps_taken < warmup_ ? decayed * static_cast<double>(steps_taken + 1) / static_cast<double>(warmup_)
                               : decayed;
}

}  // namespace shoal
