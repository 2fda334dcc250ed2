#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace shoal {

/// What a worker is doing. Time that is `kOff` is not counted.
enum class Phase : std::uint8_t { kData, kLookup, kForward, kBackward, kExchange, kUpdate, kOther, kOff };

constexpr std::array kPhaseNames = {"data", "lookup", "forward", "backward", "exchange", "update", "other"};
using PhaseSeconds = std::array<double, kPhaseNames.size()>;

/// Divides one thread's time among the phases. It may lie in shared memory.
class Stopwatch {
 public:
  struct Switch {
    double at;
    Phase phase;
  };

  struct PhaseTimes {
    PhaseSeconds seconds{};
    std::vector<Switch> switches;  ///< Only the first few thousand of its life are kept.
  };

  /// Makes it, or none, the one of this thread.
  static void install(Stopwatch* stopwatch);
  /// Of this thread's, if it has one. Returns the phase before.
  static Phase enter(Phase phase);

  /// All since the last call. Its thread must make that, or be in no phase.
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

/// Until it ends, the thread's time goes to that phase.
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
