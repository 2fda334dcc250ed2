#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "device/device.h"

namespace shoal::device {

inline std::string describe(cudaError_t status) {
  if (status != cudaErrorInitializationError) return cudaGetErrorString(status);
  return "CUDA cannot start, as happens in the workers that a process forks after it has used a GPU";
}

/// Turns the failures of CUDA's calls into the engine's errors.
class Check {
 public:
  explicit Check(const Device::Setup& setup) : fail_(setup.fail), number_(setup.number) {}

  /// `action` completes "could not".
  void operator()(cudaError_t status, const char* action) const {
    if (status != cudaSuccess) fail(action, describe(status));
  }
  void fail(const std::string& action, const std::string& cause) const {
    fail_("GPU " + std::to_string(number_) + " could not " + action + ": " + cause + ".");
  }

 private:
  void (*fail_)(const std::string&);
  std::size_t number_;
};

}  // namespace shoal::device
