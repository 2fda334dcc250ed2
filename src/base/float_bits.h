#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace shoal {

template <std::floating_point Float>
using BitsOf = std::conditional_t<sizeof(Float) == sizeof(std::uint32_t), std::uint32_t, std::uint64_t>;

/// Returns a value's bits for hashing, which are the same for all NaNs.
inline std::uint32_t bits_of(float value) {
  return std::isnan(value) ? UINT32_MAX : std::bit_cast<std::uint32_t>(value);
}

/// Maps numbers to integers that sort as the numbers do, with -0 just below 0.
template <std::floating_point Float>
BitsOf<Float> ordered_bits(Float value) {
  constexpr auto kSign = std::bit_cast<BitsOf<Float>>(-Float{0});
  const auto bits = std::bit_cast<BitsOf<Float>>(value);
  return bits < kSign ? bits | kSign : ~bits;
}

inline float from_ordered_bits(std::uint32_t bits) {
  constexpr auto kSign = std::bit_cast<std::uint32_t>(-0.0F);
  return std::bit_cast<float>(bits < kSign ? ~bits : bits ^ kSign);
}

}  // namespace shoal
