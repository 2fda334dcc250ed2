#include "comm/all_reduce.h"

#include <algorithm>

#include "kernels/elementwise.h"

namespace shoal {

AllReduce::AllReduce(const ReplicaGroup& group, std::size_t size, std::size_t inputs_per_replica,
                     std::span<const std::size_t> starts)
    : group_(group),
      size_(size),
      inputs_per_replica_(inputs_per_replica),
      progress_(group.arena().make_array<Progress>(group.replicas() * inputs_per_replica)),
      readied_(group.arena().make<EventCount>()),
      totalled_(group.arena().make<EventCount>()) {
  while (inputs_.size() < progress_.size()) inputs_.push_back(group.arena().make_array<float>(size).data());
  if (group.mesh() == nullptr) return;

  // Each bucket costs two round trips, which smaller ones would not win back.
  constexpr std::size_t kLeastValues = 128 << 10;
  std::size_t end = size;
  for (auto start = starts.rbegin(); start != starts.rend() && *start >= kLeastValues; ++start) {
    if (end - *start >= kLeastValues) buckets_.push_back({*start, std::exchange(end, *start)});
  }
  buckets_.push_back({0, end});
  totals_ = group.arena().make_array<float>(size);
  group.add({.run = [this, channel = group.mesh()->new_channel()](const auto& /*heartbeat*/) { relay(channel); }});
}

void AllReduce::ready(std::size_t replica, std::size_t index, std::size_t first) const {
  if (buckets_.empty()) return;
  Progress& progress = progress_[at(replica, index)];
  const auto done = std::count_if(buckets_.begin(), buckets_.end(), [&](Range range) { return range.begin >= first; });
  const auto count =
      static_cast<std::uint32_t>((progress.rounds - 1) * buckets_.size() + static_cast<std::size_t>(done));
  if (progress.buckets.exchange(count) != count) readied_.notify();
}

void AllReduce::relay(std::uint64_t channel) const {
  Buffer<float> scratch;
  for (std::uint32_t relayed = 0;; totalled_.notify()) {
    for (const Range bucket : buckets_) {
      group_.await(readied_, [&] {
        return std::all_of(progress_.begin(), progress_.end(),
                           [&](const Progress& progress) { return progress.buckets != relayed; });
      });
      const std::span<float> sums = totals_.subspan(bucket.begin, bucket.size());
      sum_inputs(bucket.begin, sums);
      group_.meter().dense_bytes += group_.mesh()->all_reduce(channel, sums, scratch);
      ++relayed;
    }
  }
}

Range AllReduce::await_share(std::size_t replica) const {
  if (!buckets_.empty()) group_.await(replica, totalled_, progress_[at(replica, 0)].rounds);
  return share({0, size_}, replica, group_.replicas(), kCacheLine / sizeof(float));
}

void AllReduce::sum_inputs(std::size_t first, std::span<float> sums) const {
  kernels::sum({static_cast<const float* const*>(inputs_.data()), inputs_.size()}, first, sums);
}

void AllReduce::reduce(std::size_t first, std::span<float> sums) const {
  if (buckets_.empty()) return sum_inputs(first, sums);
  std::copy_n(totals_.data() + first, sums.size(), sums.data());
}

}  // namespace shoal
