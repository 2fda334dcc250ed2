#pragma once

#include <cstdint>
#include <optional>

#include "shoal/error.h"

// What ends one attempt at a run, and need not end the run.

namespace shoal {

/// A worker, a server or a host died, froze or was cut off, and reported no error of its own.
class WorkerLost : public WorkerError {
 public:
  /// `step` is the one that it was at, where that is known.
  WorkerLost(int rank, const std::string& message, std::optional<std::uint64_t> step = {})
      : WorkerError(rank, message), step_(step) {}
  std::optional<std::uint64_t> step() const { return step_; }

 private:
  std::optional<std::uint64_t> step_;
};

/// The system has no room for another process.
class NoRoom : public WorkerLost {
 public:
  using WorkerLost::WorkerLost;
};

/// The run will go on with more workers.
class Growing : public Error {
 public:
  Growing() : Error("the run makes room for more workers.") {}
};

}  // namespace shoal
