#include "kernels/sparse_bf16_matmul.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/avx512.h"
#include "kernels/bf16_rows.h"

// The instruction multiplies two values at once, so a row's nonzeros are taken in pairs, and their two rows of `b` are
// interleaved on the way. A *line* is 32 columns of a row of `b`, in the order that interleaving turns into two
// vectors. A *panel* is [lines, 65 rows], with as many lines as the first cache holds. Its last row is zeros, and pairs
// with an odd nonzero.

#ifdef __x86_64__
namespace shoal::kernels {
namespace {

using namespace avx512;
using Nonzeros = SparseBf16Matmul::Nonzeros;

constexpr std::size_t kBlock = 64;
constexpr std::size_t kLineColumns = 2 * kLanes;
constexpr std::size_t kLineStride = (kBlock + 1) * kLanes;
constexpr std::size_t kMostVectors = 16;
/// An offset counts so many words, which is the most that an address can scale it by.
constexpr std::size_t kOffsetWords = 2;
constexpr std::uint16_t kRowOffset = kLanes / kOffsetWords;

/// Calls `use(columns, first_row, offset)` for each panel of a matrix, in the order in which they are stored, and
/// returns the words that they all take.
template <typename Use>
std::size_t for_each_panel(const PackedMatrix& b, std::size_t columns, const Use& use) {
  const std::size_t panels = divide_up(columns, b.panel_columns);
  std::size_t offset = 0;
  for (std::size_t index = 0; index < panels; ++index) {
    const Range own = share({0, columns}, index, panels, kLanes);
    for (std::size_t first = 0; first < b.rows; first += kBlock) {
      use(own, first, offset);
      offset += divide_up(own.size(), kLineColumns) * kLineStride;
    }
  }
  return offset;
}

SHOAL_AVX512 void fill_panel(ConstMatrix b, std::uint32_t* panel) {
  constexpr std::size_t kAhead = 4;
  const __m512i order = _mm512_set_epi64(7, 3, 6, 2, 5, 1, 4, 0);
  const std::size_t lines = divide_up(b.columns, kLineColumns);
  for (std::size_t r = 0; r < b.rows; ++r) {
    const std::span<const float> row(b.row(r), b.columns);
    prefetch(b.row(r + kAhead), row.size_bytes());
    for (std::size_t line = 0, at = 0; line < lines; ++line, at += kLineColumns) {
      const __m512i both = to_bf16(load_padded(row, at), load_padded(row, at + kLanes));
      _mm512_store_si512(panel + line * kLineStride + r * kLanes, _mm512_permutexvar_epi64(order, both));
    }
  }
  for (std::size_t line = 0; line < lines; ++line) std::fill_n(panel + line * kLineStride + kBlock * kLanes, kLanes, 0);
}

/// Moves the `kept` values of 16 bits to the first lanes.
SHOAL_AVX512_INLINE __m512i compress(__mmask32 kept, __m512i values) {
  asm("vpcompressw %0, %0%{%1%}%{z%}" : "+v"(values) : "Yk"(kept));
  return values;
}

/// Appends the nonzeros of some rows, each of which has one or two `lines` of rounded values.
SHOAL_AVX512 void append_nonzeros(const std::uint32_t* rounded, std::size_t stride, std::size_t lines, Range rows,
                                  Nonzeros& block) {
  static constexpr auto kOffsets = [] {
    std::array<std::uint16_t, kBlock> all{};
    for (std::size_t k = 0; k < kBlock; ++k) all[k] = k * kRowOffset;
    return all;
  }();
  std::uint16_t* values = block.values.data();
  std::uint16_t* offsets = block.offsets.data();
  std::uint32_t* starts = block.starts.data();
  std::uint32_t count = starts[rows.begin];
  for (std::size_t r = rows.begin; r < rows.end; ++r, rounded += stride) {
    for (std::size_t line = 0; line < lines; ++line) {
      const __m512i all = _mm512_load_si512(rounded + line * kLanes);
      const __mmask32 kept = _mm512_test_epi16_mask(all, _mm512_set1_epi16(INT16_MAX));
      _mm512_storeu_si512(values + count, compress(kept, all));
      _mm512_storeu_si512(offsets + count, compress(kept, _mm512_loadu_si512(&kOffsets[line * kLineColumns])));
      count += std::popcount(kept);
    }
    values[count] = 0;
    offsets[count] = kBlock * kRowOffset;
    starts[r + 1] = count += count % 2;
  }
}

/// The sums of one line's columns. The last line of a panel may need only the lower ones.
struct LineSums {
  __m512 lower;
  __m512 upper;
};

template <bool kHasUpper>
SHOAL_AVX512_INLINE void add_line(__m512i pair, const std::uint32_t* first, const std::uint32_t* second,
                                  LineSums& sums) {
  __m512i a = _mm512_load_si512(first);
  __m512i b = _mm512_load_si512(second);
  // This keeps the compiler from loading the lines again for the upper sums.
  asm("" : "+v"(a), "+v"(b));
  sums.lower = add_bf16_dots(sums.lower, pair, _mm512_unpacklo_epi16(a, b));
  if constexpr (kHasUpper) sums.upper = add_bf16_dots(sums.upper, pair, _mm512_unpackhi_epi16(a, b));
}

template <std::size_t kVectors, std::size_t... kLine, typename... Sums>
SHOAL_AVX512_INLINE void sum_row(const Nonzeros& a, const std::uint32_t* panel, const Result& out, std::size_t r,
                                 std::index_sequence<kLine...> /*lines*/, Sums... sums) {
  constexpr std::size_t kLast = (kVectors - 1) * kLanes;
  const __mmask16 last = lanes_before(kLast, out.matrix.columns);
  const auto for_each_sum = [&](const auto& use) SHOAL_AVX512_LAMBDA {
    const auto one = [&](__m512& sum, std::size_t column) SHOAL_AVX512_LAMBDA {
      if (column <= kLast) use(sum, column);
    };
    ((one(sums.lower, kLine * kLineColumns), one(sums.upper, kLine * kLineColumns + kLanes)), ...);
  };
  const auto load = [&](const float* values, std::size_t column) SHOAL_AVX512_LAMBDA {
    return column < kLast ? _mm512_loadu_ps(values + column) : _mm512_maskz_loadu_ps(last, values + column);
  };
  float* row = out.matrix.row(r);
  if (out.adds) for_each_sum([&](__m512& sum, std::size_t column) SHOAL_AVX512_LAMBDA { sum = load(row, column); });
  const std::uint16_t* values = a.values.data();
  const std::uint16_t* offsets = a.offsets.data();
  for (std::size_t i = a.starts[r], end = a.starts[r + 1]; i < end; i += 2) {
    int pair = 0;
    std::memcpy(&pair, values + i, sizeof pair);
    const std::uint32_t* first = panel + offsets[i] * kOffsetWords;
    const std::uint32_t* second = panel + offsets[i + 1] * kOffsetWords;
    (add_line<(2 * kLine + 1 < kVectors)>(_mm512_set1_epi32(pair), first + kLine * kLineStride,
                                          second + kLine * kLineStride, sums),
     ...);
  }
  if (const float* bias = out.relu_bias)
    for_each_sum([&](__m512& sum, std::size_t column)
                     SHOAL_AVX512_LAMBDA { sum = bias_relu(sum, load(bias, column)); });
  for_each_sum([&](__m512& sum, std::size_t column) SHOAL_AVX512_LAMBDA {
    column < kLast ? _mm512_storeu_ps(row + column, sum) : _mm512_mask_storeu_ps(row + column, last, sum);
  });
}

template <std::size_t kVectors, std::size_t... kLine>
SHOAL_AVX512 __attribute__((noinline)) void sum_rows(const Nonzeros& a, const std::uint32_t* panel, const Result out,
                                                     std::index_sequence<kLine...> lines) {
  constexpr std::size_t kAhead = 2;
  for (std::size_t r = 0; r < out.matrix.rows; ++r) {
    for (std::size_t i = 0; i < kVectors; ++i) __builtin_prefetch(out.matrix.row(r + kAhead) + i * kLanes);
    sum_row<kVectors>(a, panel, out, r, lines, (static_cast<void>(kLine), LineSums{})...);
  }
}

template <std::size_t kVectors = kMostVectors>
void multiply_by_panel(const Nonzeros& a, const std::uint32_t* panel, const Result& out) {
  if constexpr (kVectors > 1) {
    if (out.matrix.columns <= (kVectors - 1) * kLanes) return multiply_by_panel<kVectors - 1>(a, panel, out);
  }
  sum_rows<kVectors>(a, panel, out, std::make_index_sequence<divide_up(kVectors, 2)>());
}

}  // namespace

void SparseBf16Matmul::pack(ConstMatrix b, std::size_t panel_bytes, PackedMatrix& packed) {
  const std::size_t lines = panel_bytes / (kLineStride * sizeof(std::uint32_t));
  packed.panel_columns = std::min(lines * kLineColumns, kMostVectors * kLanes);
  packed.rows = b.rows;
  packed.words.resize(for_each_panel(packed, b.columns, [](Range, std::size_t, std::size_t) {}));
  for_each_panel(packed, b.columns, [&](Range columns, std::size_t first, std::size_t offset) {
    fill_panel({b.row(first) + columns.begin, std::min(kBlock, b.rows - first), columns.size(), b.stride},
               &packed.words[offset]);
  });
}

void SparseBf16Matmul::find_nonzeros(Operand a) {
  const std::size_t lines = divide_up(a.columns(), kLineColumns);
  const std::size_t count = divide_up(a.columns(), kBlock);
  const std::size_t stride = (lines | 1U) * kLanes;
  rounded_.resize(kLanes * stride);
  blocks_.resize(std::max(blocks_.size(), count));
  for (Nonzeros& block : std::span(blocks_).first(count)) {
    // Whole vectors are stored, which may reach past the last nonzero.
    block.values.resize((a.rows() + 1) * kBlock);
    block.offsets.resize(block.values.size());
    block.starts.resize(a.rows() + 1);
    block.starts[0] = 0;
  }
  for (std::size_t first = 0; first < a.rows(); first += kLanes) {
    const Range rows{first, std::min(first + kLanes, a.rows())};
    round_rows(a, rows, rounded_.data(), stride);
    for (std::size_t i = 0; i < count; ++i)
      append_nonzeros(&rounded_[2 * i * kLanes], stride, std::min<std::size_t>(lines - 2 * i, 2), rows, blocks_[i]);
  }
}

void SparseBf16Matmul::multiply(Operand a, const PackedMatrix& b, const Result& out) {
  find_nonzeros(a);
  for_each_panel(b, out.matrix.columns, [&](Range columns, std::size_t first, std::size_t offset) {
    const bool has_relu = out.relu_bias != nullptr && first + kBlock >= b.rows;
    multiply_by_panel(blocks_[first / kBlock], &b.words[offset],
                      {out.matrix.slice(columns.begin, columns.size()), out.adds || first > 0,
                       has_relu ? out.relu_bias + columns.begin : nullptr});
  });
}

}  // namespace shoal::kernels
#endif
