#include "comm/all_reduce.h"

#include "kernels/elementwise.h"

namespace shoal {

AllReduce::AllReduce(const Group& group, std::size_t size) : size_(size) {
  for (std::size_t lane = 0; lane < group.lanes(); ++lane)
    inputs_.push_back(group.arena().make_array<float>(size).data());
}

Range AllReduce::share_of(std::size_t lane) const {
  return share({0, size_}, lane, inputs_.size(), kCacheLine / sizeof(float));
}

void AllReduce::reduce(std::size_t first, std::span<float> sums) const {
  kernels::sum({static_cast<const float* const*>(inputs_.data()), inputs_.size()}, first, sums);
}

}  // namespace shoal
