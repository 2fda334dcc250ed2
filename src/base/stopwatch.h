#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace shoal {

/// Names what a worker is spending its time on. Time in `kOff` is not counted.
enum class Phase : std::uint8_t { kData, kLookup, kForward, kBackward, kExchange, kUpdate, kOther, kOff };

constexpr std::array kPhaseNames = {"data", "lookup", "forward", "backward", "exchange", "update", "other"};
using PhaseSeconds = std::array<double, kPhaseNames.size()>;

/// Measures how much of one thread's time goes to each phase of a training step. A stopwatch may lie in shared memory.
class Stopwatch {
 public:
  /// The moment at which the thread entered a phase.
  struct Switch {
    double at;
    Phase phase;
  };

  /// The time that a thread has spent in each phase, and when it switched between them.
  struct PhaseTimes {
    PhaseSeconds seconds{};
    std::vector<Switch> switches;  ///< Only the first few thousand switches of a stopwatch are kept.
  };

  /// Makes `stopwatch` the one that times the calling thread. Null turns timing off.
  static void install(Stopwatch* stopwatch);
  /// Switches the calling thread's stopwatch, if it has one, to `phase`. Returns the phase before.
  static Phase enter(Phase phase);

  /// Returns all that was measured since the last call. The timed thread must make this call itself, or be in no phase.
  PhaseTimes take();

 private:
  Phase switch_to(Phase phase);

  PhaseSeconds seconds_{};
  Phase phase_ = Phase::kOff;
  double since_ = 0;
  std::size_t taken_ = 0;
  std::size_t count_ = 0;
  std::array<Switch, 16'384> switches_{};
};

/// Counts the calling thread's time toward one phase until the end of the scope, and then returns to the phase before.
class PhaseScope {
 public:
  explicit PhaseScope(Phase phase) : earlier_(Stopwatch::enter(phase)) {}
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;
  ~PhaseScope() { Stopwatch::enter(earlier_); }

 private:
  Phase earlier_;
};

}  // namespace shoal
