#include "cuda/launch.h"

namespace shoal::device {
namespace {

constexpr unsigned kBlockThreads = 128;
/// With 64 registers for a thread, the warps of a batch of 4,096 rows all run at once on an A100 or an H100.
constexpr unsigned kLeastBlocks = 8;
constexpr unsigned kWarpThreads = 32;

template <typename T>
__global__ __launch_bounds__(kBlockThreads, kLeastBlocks) void run(const __grid_constant__ T kernel,
                                                                   std::size_t items) {
  const std::size_t thread = std::size_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if constexpr (kTakesWarp<T>) {
    if (thread / kWarpThreads < items) kernel(static_cast<Index>(thread / kWarpThreads), {threadIdx.x % kWarpThreads});
  } else {
    if (thread < items) kernel(thread);
  }
}

}  // namespace

cudaError_t launch_kernel(cudaStream_t stream, std::size_t items, const Kernel& kernel) {
  return std::visit(
      [&]<typename T>(const T& own) {
        const std::size_t threads = items * (kTakesWarp<T> ? kWarpThreads : 1);
        const auto blocks = static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads);
        void* arguments[] = {const_cast<T*>(&own), &items};
        return cudaLaunchKernel(run<T>, blocks, kBlockThreads, arguments, 0, stream);
      },
      kernel);
}

}  // namespace shoal::device
