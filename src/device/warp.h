#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>

#include "base/host_device.h"

// Kernels are plain structs whose call operator does the work of one item. Only this file's functions differ between a
// GPU and the host build, in which the items run one after another.

namespace shoal::device {

using Index = std::uint32_t;

/// Connects the lanes of a warp in the host build.
class LaneExchange {
 public:
  virtual ~LaneExchange() = default;
  /// Waits for all lanes, and returns the value of each.
  virtual std::span<const double> all_gather(double value) = 0;
};

/// One lane's view of the threads that work on an item together. All lanes must make the same calls.
struct Warp {
#ifdef __CUDA_ARCH__
  static constexpr Index kLanes = 32;
  static constexpr unsigned kAllLanes = ~0U;

  __device__ Index lanes() const { return kLanes; }
  template <typename T>
  __device__ T sum(T value) const {
    for (Index distance = kLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
  }
  __device__ float max(float value) const {
    for (Index distance = kLanes / 2; distance > 0; distance /= 2)
      value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
    return value;
  }
  __device__ void synchronize() const { __syncwarp(); }
#else
  Index lanes() const { return lanes_on_host; }
  /// These give every lane the sum or the greatest of all lanes' values.
  template <typename T>
  T sum(T value) const {
    if (exchange == nullptr) return value;
    const std::span<const double> all = exchange->all_gather(value);
    return static_cast<T>(std::reduce(all.begin(), all.end()));
  }
  float max(float value) const {
    return exchange == nullptr ? value : static_cast<float>(std::ranges::max(exchange->all_gather(value)));
  }
  /// Makes what each lane has written visible to the others.
  void synchronize() const { sum(0.0F); }
#endif

  /// Divides the calls of `body(0)` to `body(count - 1)` among the lanes.
  template <typename Body>
  SHOAL_HOST_DEVICE void for_each(Index count, const Body& body) const {
    for (Index i = lane; i < count; i += lanes()) body(i);
  }

  /// Divides the calls of `use(i, load(i))` among the lanes. A lane starts several loads before it uses the first, so
  /// that they wait for the memory together. The compiler cannot do that itself, because a use might change a load.
  template <typename Load, typename Use>
  SHOAL_HOST_DEVICE void for_each_loaded(Index count, const Load& load, const Use& use) const {
    constexpr Index kAtOnce = 4;
    for (Index first = lane; first < count; first += kAtOnce * lanes()) {
      std::array<decltype(load(0)), kAtOnce> loaded{};
      for (Index k = 0, i = first; k < kAtOnce; ++k, i += lanes()) loaded[k] = load(i < count ? i : first);
      for (Index k = 0, i = first; k < kAtOnce; ++k, i += lanes()) {
        if (i < count) use(i, loaded[k]);
      }
    }
  }

  /// Returns the sum of `term(0)` to `term(count - 1)`.
  template <typename Term>
  SHOAL_HOST_DEVICE auto sum_of(Index count, const Term& term) const {
    decltype(term(0)) total = 0;
    for_each(count, [&](Index i) { total += term(i); });
    return sum(total);
  }

  /// Calls `put(i, sum of term(i, k) over k)` once for each of `count` sums. The lanes share a sum if there are few.
  template <typename Term, typename Put>
  SHOAL_HOST_DEVICE void for_each_sum(Index count, Index terms, const Term& term, const Put& put) const {
    constexpr Index kFewSums = 8;
    if (count < kFewSums) {
      for (Index i = 0; i < count; ++i) {
        const float total = sum_of(terms, [&](Index k) { return term(i, k); });
        if (lane == 0) put(i, total);
      }
      return;
    }
    for_each(count, [&](Index i) {
      float total = 0;
      for (Index k = 0; k < terms; ++k) total += term(i, k);
      put(i, total);
    });
  }

  Index lane = 0;
  // On the host, a warp has a single lane unless it has an exchange.
  Index lanes_on_host = 1;
  LaneExchange* exchange = nullptr;
};

/// Stores `desired` if the word is 0, and returns what it was.
template <typename Word>
SHOAL_HOST_DEVICE Word store_if_zero(Word* word, Word desired) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Word) == sizeof(unsigned)) {
    return atomicCAS(word, 0U, desired);
  } else {
    return atomicCAS(reinterpret_cast<unsigned long long*>(word), 0ULL, desired);
  }
#else
  const Word before = *word;
  if (before == 0) *word = desired;
  return before;
#endif
}

SHOAL_HOST_DEVICE inline void atomic_add(std::int64_t* sum, std::int64_t term) {
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
#else
  __builtin_add_overflow(*sum, term, sum);
#endif
}

/// Increments a counter, and returns what it was. The lanes that ask one counter at once make a single request.
SHOAL_HOST_DEVICE inline Index take_number(Index* counter) {
#ifdef __CUDA_ARCH__
  const unsigned peers = __match_any_sync(__activemask(), reinterpret_cast<unsigned long long>(counter));
  const Index place = __popc(peers & ((1U << threadIdx.x % Warp::kLanes) - 1));
  const Index first = place == 0 ? atomicAdd(counter, __popc(peers)) : 0;
  return __shfl_sync(peers, first, __ffs(static_cast<int>(peers)) - 1) + place;
#else
  return (*counter)++;
#endif
}

}  // namespace shoal::device
