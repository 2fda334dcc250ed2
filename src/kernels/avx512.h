#pragma once

// These helpers are for the products in bf16 and int8, which use instructions that Highway lacks. Only a CPU that has
// those may call them. The compiler may use no more than all CPUs with AVX-512 have, so newer instructions are
// assembly.

#ifdef __x86_64__
// GCC 12 takes the undefined vectors of its own header for mistakes.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/product.h"

#define SHOAL_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2,popcnt")))
#define SHOAL_AVX512_LAMBDA SHOAL_AVX512 __attribute__((always_inline))
#define SHOAL_AVX512_INLINE SHOAL_AVX512_LAMBDA inline

namespace shoal::kernels::avx512 {

constexpr std::size_t kLanes = 16;

/// Returns the mask of the lanes from `first` on that lie before `end`.
SHOAL_AVX512_INLINE __mmask16 lanes_before(std::size_t first, std::size_t end) {
  return _bzhi_u32(UINT16_MAX, std::min(end - std::min(first, end), kLanes));
}

/// Loads a vector from `first` on, with zeros for what lies past the end.
SHOAL_AVX512_INLINE __m512 load_padded(std::span<const float> values, std::size_t first) {
  return _mm512_maskz_loadu_ps(lanes_before(first, values.size()), values.data() + first);
}

/// Rounds two vectors to the nearest bf16, into the lower and the upper half of one.
SHOAL_AVX512_INLINE __m512i to_bf16(__m512 lower, __m512 upper) {
  __m512i both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(lower), "v"(upper));
  return both;
}

/// Rounds two vectors to the nearest bf16, into the lower and the upper half of each lane.
SHOAL_AVX512_INLINE __m512i to_bf16_pairs(__m512 lower, __m512 upper) {
  const __m512i interleaved = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,  //
                                               23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  return _mm512_permutexvar_epi16(interleaved, to_bf16(lower, upper));
}

/// Transposes 16 by 16 words. It calls `get(i)` for each row, and then `put(i, column)` for each column.
template <typename Get, typename Put>
SHOAL_AVX512_INLINE void transpose_square(const Get& get, const Put& put) {
  // Interleaving the first half of the rows with the second, four times over, transposes them.
  const __m512i lower = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const __m512i upper = _mm512_add_epi32(lower, _mm512_set1_epi32(kLanes / 2));
  __m512i rows[2][kLanes];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLanes; ++i) rows[0][i] = get(i);
#pragma GCC unroll 4
  for (std::size_t round = 0; round < 4; ++round) {
    const __m512i* from = rows[round % 2];
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes; ++i)
      rows[1 - round % 2][i] = _mm512_permutex2var_epi32(from[i / 2], i % 2 == 0 ? lower : upper, from[8 + i / 2]);
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLanes; ++i) put(i, rows[0][i]);
}

/// Adds to each lane of `sum` the dot product of that lane's two bf16 values in `a` and `b`.
SHOAL_AVX512_INLINE __m512 add_bf16_dots(__m512 sum, __m512i a, __m512i b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

/// Returns max(x + bias, 0), or NaN.
SHOAL_AVX512_INLINE __m512 bias_relu(__m512 x, __m512 bias) {
  return _mm512_max_ps(_mm512_setzero_ps(), _mm512_add_ps(x, bias));
}

}  // namespace shoal::kernels::avx512
#endif
