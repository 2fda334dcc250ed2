#include "embedding/int8_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace shoal {
namespace {

float unit_from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

}  // namespace

void to_int8_rows(std::span<const float> weights, std::size_t width, void* stored) {
  auto* out = static_cast<std::int8_t*>(stored);
  for (; !weights.empty(); weights = weights.subspan(width)) {
    float most = 0;
    for (const float weight : weights.first(width)) most = std::max(most, std::abs(weight));
    // The unit is rounded up, so that no weight is over 127 of them.
    const auto bits = static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(most / 127) + 0xFFFFU) >> 16U);
    std::memcpy(out, &bits, kInt8UnitBytes);
    out += kInt8UnitBytes;
    const float unit = unit_from_bf16(bits);
    for (const float weight : weights.first(width))
      *out++ = static_cast<std::int8_t>(unit > 0 ? std::lrint(weight / unit) : 0);
  }
}

void from_int8_rows(const void* stored, std::size_t width, std::span<float> weights) {
  const auto* in = static_cast<const std::int8_t*>(stored);
  for (; !weights.empty(); weights = weights.subspan(width), in += kInt8UnitBytes + width) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, in, kInt8UnitBytes);
    const float unit = unit_from_bf16(bits);
    for (std::size_t i = 0; i < width; ++i) weights[i] = unit * static_cast<float>(in[kInt8UnitBytes + i]);
  }
}

}  // namespace shoal
