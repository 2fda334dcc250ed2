#pragma once

#include <cstdint>
#include <optional>
#include <system_error>

#include "base/memory.h"
#include "shoal/error.h"

// These errors end one attempt at a run, and need not end the run.

namespace shoal {

/// Thrown when a worker, a server or a host died, froze or was cut off, and reported no error of its own.
class WorkerLost : public WorkerError {
 public:
  /// `step` is the step that the worker was at, where that is known.
  WorkerLost(int rank, const Message& message, std::optional<std::uint64_t> step = {})
      : WorkerError(rank, message), step_(step) {}
  std::optional<std::uint64_t> step() const { return step_; }

 private:
  std::optional<std::uint64_t> step_;
};

/// Thrown when the system cannot start another process or thread.
class ResourcesExhausted : public WorkerLost {
 public:
  using WorkerLost::WorkerLost;
};

/// Runs `action`, and turns a thread that could not be started into `ResourcesExhausted`.
template <typename Action>
void catching_exhaustion(int rank, const Action& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    throw ResourcesExhausted(rank, "the system allows no more threads." + address_limit_advice(), 0);
  }
}

/// Thrown to end an attempt so that the run can go on with more workers.
class ScaleUpRequested : public Error {
 public:
  ScaleUpRequested() : Error("the run makes room for more workers.") {}
};

}  // namespace shoal
