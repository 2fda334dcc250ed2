#include "base/stopwatch.h"

#include <utility>

#include "base/clock.h"

namespace shoal {
namespace {

thread_local Stopwatch* own_stopwatch = nullptr;

}  // namespace

void Stopwatch::install(Stopwatch* stopwatch) {
  enter(Phase::kOff);
  own_stopwatch = stopwatch;
}

Phase Stopwatch::enter(Phase phase) {
  Stopwatch* own = own_stopwatch;
  return own == nullptr ? Phase::kOff : own->phase_ == phase ? phase : own->switch_to(phase);
}

Phase Stopwatch::switch_to(Phase phase) {
  const double at = now();
  if (phase_ != Phase::kOff) seconds_[static_cast<std::size_t>(phase_)] += at - since_;
  since_ = at;
  if (count_ < switches_.size()) switches_[count_++] = {at, phase};
  return std::exchange(phase_, phase);
}

Stopwatch::PhaseTimes Stopwatch::take() {
  const Phase phase = phase_;
  if (phase != Phase::kOff) switch_to(Phase::kOff);
  PhaseTimes times{std::exchange(seconds_, {}),
                   {switches_.begin() + std::exchange(taken_, count_), switches_.begin() + count_}};
  if (phase != Phase::kOff) switch_to(phase);
  return times;
}

}  // namespace shoal
