#pragma once

#include <functional>

#include "train/batches.h"

namespace shoal {

/// Returns batches that other `threads` gather ahead, because a device takes a step faster than one thread can gather
/// its rows. Thread t yields the batches t, t + threads and so on from `make(t)`, and calls `stage` with each. It
/// starts on its next one only when the caller has asked for the batch after its last.
std::unique_ptr<Batches> prefetched_batches(std::size_t threads,
                                            const std::function<std::unique_ptr<Batches>(std::size_t thread)>& make,
                                            const std::function<void(const BatchSlice&)>& stage);

}  // namespace shoal
