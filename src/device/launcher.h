#pragma once

#include <optional>

#include "device/memory.h"

namespace shoal::device {

/// Launches the work of a forward and backward pass. It fuses the row kernels that follow one another, and keeps the
/// gradients of parameters out of the main stream, because no later operator waits for them.
class Launcher {
 public:
  /// A row kernel is launched for so many `rows`, padding included.
  Launcher(Device& device, std::size_t rows) : device_(device), rows_(rows) {}

  void begin(const StepValues* step) { program_.step = step; }

  void add(const RowKernel& kernel);
  /// Launches the row kernels that wait, and returns the device for more work in the main stream.
  Device& flush();
  /// Flushes, and makes the other streams of the pass wait for the main one.
  Device& fork();
  /// Has the next fork launch a kernel of one item in the stream of sums.
  void launch_at_next_fork(const SumLosses& kernel) { at_next_fork_ = kernel; }
  /// Flushes, and makes the main stream wait for that kernel.
  void await_sums();

  /// Sets out[i, j] to the sum over the lines of gradient[line, i] times any x[line, j], at the end of the pass.
  void add_line_sum(const Tensor& gradient, const Tensor& x, const Tensor& out);
  /// Ends a backward pass. The stream of products then follows all its work.
  void end_backward();

 private:
  Device& device_;
  std::size_t rows_;
  RowProgram program_;
  std::optional<SumLosses> at_next_fork_;
  std::vector<LineSums> line_sums_;
  bool has_forked_ = false;  ///< Whether the other streams wait for all that the line sums read.
  DeviceArray<float> partial_sums_;
};

}  // namespace shoal::device
