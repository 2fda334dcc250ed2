#pragma once

#include <exception>

namespace shoal {

/// Ends a thread's work when the run is over. The cause is recorded elsewhere.
class Aborted : public std::exception {
 public:
  const char* what() const noexcept override { return "the run was stopped"; }
};

}  // namespace shoal
