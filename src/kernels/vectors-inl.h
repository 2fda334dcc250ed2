// These helpers are for loops that are compiled once for each SIMD target. Highway's toggle stands for an include
// guard.
#if defined(SHOAL_KERNELS_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_VECTORS_INL_H
#undef SHOAL_KERNELS_VECTORS_INL_H
#else
#define SHOAL_KERNELS_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "kernels/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Covers [0, count) with calls of `body(tag, start)`: whole vectors first, then ever narrower ones, so that
/// short rows such as an embedding of 8 stay in SIMD and nothing is read past the end.
template <typename T = float, typename Body>
HWY_INLINE void for_each_vector(std::size_t count, const Body& body) {
  std::size_t at = 0;
  const auto cover = [&](auto tag) HWY_ATTR {
    for (; at + hn::Lanes(tag) <= count; at += hn::Lanes(tag)) body(tag, at);
  };
  constexpr hn::ScalableTag<T> kWidest;
  cover(kWidest);
  if constexpr (hn::MaxLanes(kWidest) > 8) cover(hn::CappedTag<T, 8>());
  if constexpr (hn::MaxLanes(kWidest) > 4) cover(hn::CappedTag<T, 4>());
  if constexpr (hn::MaxLanes(kWidest) > 1) cover(hn::CappedTag<T, 1>());
}

template <typename Tag>
HWY_INLINE float sum_of(Tag tag, hn::Vec<Tag> values) {
  return hn::GetLane(hn::SumOfLanes(tag, values));
}

/// Adds `values[i]` to `target[i]`.
template <typename Tag>
HWY_INLINE void add_to(Tag tag, hn::Vec<Tag> values, float* target) {
  hn::StoreU(hn::Add(hn::LoadU(tag, target), values), tag, target);
}

/// Returns random numbers below 2^24 for the columns from `at` on, by MurmurHash3's 32-bit finalizer over a Weyl
/// sequence.
template <typename Tag>
HWY_INLINE auto random_integers(Tag /*tag*/, std::size_t at, std::uint32_t seed) {
  const hn::RebindToUnsigned<Tag> words;
  auto bits = hn::Mul(hn::Iota(words, static_cast<std::uint32_t>(at)), hn::Set(words, 0x9E3779B9U));
  bits = hn::Xor(bits, hn::Set(words, seed));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(words, 0x85EBCA6BU));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(words, 0xC2B2AE35U));
  return hn::BitCast(hn::RebindToSigned<Tag>(), hn::ShiftRight<8>(bits));
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
