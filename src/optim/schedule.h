#pragma once

#include <cstdint>

#include "shoal/options.h"

namespace shoal {

/// Throws if the schedule does not suit the loop.
void check_schedule(const LoopOptions& options);

/// A learning-rate schedule, which gives the factor that all learning rates are multiplied by at each step.
class Schedule {
 public:
  /// The length of a run and of its epochs, and how often its validation loss has stalled.
  struct RunProgress {
    std::uint64_t epoch_steps = 1;
    std::uint64_t all_steps = 1;
    int plateaus = 0;  ///< This counts the plateaus so far.
  };

  Schedule() = default;
  Schedule(const ScheduleOptions& options, const RunProgress& progress);

  double factor(std::uint64_t steps_taken) const;

 private:
  enum class Kind : std::uint8_t { kConstant, kStep, kCosine, kPlateau };
  friend void check_schedule(const LoopOptions& options);
  static Kind kind_of(const ScheduleOptions& options);

  Kind kind_ = Kind::kConstant;
  std::uint64_t warmup_ = 0;
  std::uint64_t period_ = 1;
  double decay_ = 1;
  int plateaus_ = 0;
};

}  // namespace shoal
