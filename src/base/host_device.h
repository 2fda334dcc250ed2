#pragma once

/// Marks a function that runs on a GPU as well as on the CPU. Only NVIDIA's compiler sees a difference.
#ifdef __CUDACC__
#define SHOAL_HOST_DEVICE __host__ __device__
#else
#define SHOAL_HOST_DEVICE
#endif
