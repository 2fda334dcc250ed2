#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/random.h"

namespace shoal::kernels {

/// Sets out[i] to the sum of every input's value at `offset + i`, added in the order of `inputs`.
void sum(std::span<const float* const> inputs, std::size_t offset, std::span<float> out);
/// Adds `rows[i]` to row `places[i]` of `sums`, for each i.
void add_rows(std::span<const float* const> rows, const std::uint32_t* places, std::size_t width, float* sums);

/// Replaces each x with sign(x) * log(1 + |x|). NaN stays NaN.
void signed_log1p(std::span<float> values);

/// Sets out[i] to `bound * random.symmetric(i)`.
void fill_uniform(Random random, float bound, std::span<float> out);

/// Rounds to a finite IEEE half: the nearest or, with a `seed`, at random to either neighbour, so that the mean is
/// right and small updates add up.
void to_fp16(std::span<const float> values, std::uint16_t* out, std::optional<std::uint32_t> seed = std::nullopt);
void from_fp16(const std::uint16_t* values, std::span<float> out);

float sum_of_squares(std::span<const float> values);

}  // namespace shoal::kernels
