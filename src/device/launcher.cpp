#include "device/launcher.h"

namespace shoal::device {

void Launcher::add(const RowKernel& kernel) {
  if (program_.count == RowProgram::kMost) flush();
  program_.kernels.at(program_.count++) = kernel;
}

Device& Launcher::flush() {
  if (program_.count > 0) device_.launch(Stream::kMain, rows_, program_);
  program_.count = 0;
  return device_;
}

Device& Launcher::fork() {
  flush();
  for (const Stream stream : {Stream::kProducts, Stream::kSums}) device_.follow(stream, Stream::kMain);
  if (at_next_fork_) device_.launch(Stream::kSums, 1, *std::exchange(at_next_fork_, std::nullopt));
  has_forked_ = true;
  return device_;
}

void Launcher::await_sums() { (at_next_fork_ ? fork() : flush()).follow(Stream::kMain, Stream::kSums); }

void Launcher::add_line_sum(const Tensor& gradient, const Tensor& x, const Tensor& out) {
  if (line_sums_.empty() || line_sums_.back().count == LineSums::kMost) line_sums_.push_back({program_.step});
  LineSums& all = line_sums_.back();
  LineSum sum{gradient, x, static_cast<float*>(out.data), x.data != nullptr ? out.stride : 1};
  sum.end = (all.count > 0 ? all.values() : 0) + gradient.columns * sum.inputs();
  all.sums.at(all.count++) = sum;
  has_forked_ = false;
}

void Launcher::end_backward() {
  has_forked_ && !at_next_fork_ ? flush() : fork();
  std::size_t most_values = 0;
  for (const LineSums& sums : line_sums_) most_values = std::max<std::size_t>(most_values, sums.values());
  for (LineSums& sums : line_sums_) {
    sums.partial_sums = partial_sums_.reserve(device_, most_values * LineSums::kChunks);
    device_.launch(Stream::kSums, std::size_t{sums.values()} * LineSums::kChunks, SumChunks{sums});
    device_.launch(Stream::kSums, sums.values(), AddChunks{sums});
  }
  line_sums_.clear();
  for (const Stream other : {Stream::kMain, Stream::kSums}) device_.follow(Stream::kProducts, other);
}

}  // namespace shoal::device
