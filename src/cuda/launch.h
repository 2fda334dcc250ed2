#pragma once

#include <cuda_runtime_api.h>

#include "device/kernels.h"

namespace shoal::device {

/// Starts a thread or a warp for each item of the kernel.
cudaError_t launch_kernel(cudaStream_t stream, std::size_t items, const Kernel& kernel);

}  // namespace shoal::device
