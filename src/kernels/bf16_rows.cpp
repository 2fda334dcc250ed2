#include "kernels/bf16_rows.h"

#include "kernels/avx512.h"

#ifdef __x86_64__
namespace shoal::kernels {
namespace {

using namespace avx512;

SHOAL_AVX512 void round_plain_rows(ConstMatrix a, Range rows, std::uint32_t* out, std::size_t stride) {
  for (std::size_t r = rows.begin; r < rows.end; ++r, out += stride) {
    const std::span<const float> row(a.row(r), a.columns);
    for (std::size_t at = 0; at < row.size(); at += 2 * kLanes)
      _mm512_store_si512(out + at / 2, to_bf16(load_padded(row, at), load_padded(row, at + kLanes)));
  }
}

/// Rounds 16 columns of `a` from `first` on into as many rows.
SHOAL_AVX512 void round_columns(ConstMatrix a, std::size_t first, std::uint32_t* out, std::size_t stride) {
  const __mmask16 lanes = lanes_before(first, a.columns);
  const auto load = [&](std::size_t r) SHOAL_AVX512_LAMBDA {
    __builtin_prefetch(a.row(r) + first + kLanes, 0, 2);
    return _mm512_maskz_loadu_ps(r < a.rows ? lanes : 0, a.row(r) + first);
  };
  for (std::size_t row = 0; row < a.rows; row += 2 * kLanes) {
    transpose_square([&](std::size_t i)
                         SHOAL_AVX512_LAMBDA { return to_bf16_pairs(load(row + 2 * i), load(row + 2 * i + 1)); },
                     [&](std::size_t i, __m512i words)
                         SHOAL_AVX512_LAMBDA { _mm512_store_si512(out + i * stride + row / 2, words); });
  }
}

}  // namespace

void round_rows(Operand a, Range rows, std::uint32_t* out, std::size_t stride) {
  if (!a.is_transposed) return round_plain_rows(a.stored, rows, out, stride);
  for (std::size_t first = rows.begin; first < rows.end; first += kLanes, out += kLanes * stride)
    round_columns(a.stored, first, out, stride);
}

}  // namespace shoal::kernels
#endif
