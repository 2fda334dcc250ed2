#pragma once

#include <memory>

#include "cuda/check.h"

namespace shoal::device {

/// Exchanges data between the workers' devices, in one stream. Destroying it ends any exchange that is under way.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual void all_reduce(Reduction reduction, void* values, std::size_t count) = 0;
  virtual void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) = 0;
};

/// Loads NCCL, which only a run of several workers needs, and connects the workers through it.
std::unique_ptr<Collectives> connect_with_nccl(const Peers& peers, const Device::Setup& setup, cudaStream_t stream);

}  // namespace shoal::device
