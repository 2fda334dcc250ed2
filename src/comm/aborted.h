#pragma once

#include <exception>

namespace shoal {

/// Thrown to end a thread's work when its run is over. The cause is recorded elsewhere.
class Aborted : public std::exception {
 public:
  const char* what() const noexcept override { return "the run was stopped"; }
};

}  // namespace shoal
