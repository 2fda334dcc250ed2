#pragma once

#include <cstddef>
#include <span>

// A table row in int8 is its *unit* in bf16, and then each weight as a whole number of units from -127 to 127.

namespace shoal {

constexpr std::size_t kInt8UnitBytes = 2;

/// Both take whole rows of `width` weights.
void to_int8_rows(std::span<const float> weights, std::size_t width, void* stored);
void from_int8_rows(const void* stored, std::size_t width, std::span<float> weights);

}  // namespace shoal
