#include "kernels/packed_matmul.h"

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "base/range.h"
#include "kernels/avx512.h"
#include "kernels/bf16_rows.h"
#include "kernels/workspace.h"

// A *word* is 32 bits: two values of bf16 or four of int8, which are neighbours in the dimension that the product sums
// over. A packed matrix is a series of *strips* of 16 columns, each of which is [words, 16]. AMX takes 16 words and two
// strips at a time, so both are padded with zeros.

#ifdef __x86_64__
namespace shoal::kernels {
namespace {

using namespace avx512;

enum class Type : std::uint8_t { kBf16, kInt8 };

constexpr std::size_t kBlockRows = 32;
constexpr std::size_t kMostStrips = 3;
constexpr std::size_t kSumsStride = kMostStrips * kLanes;

constexpr std::size_t words_of(Type type, std::size_t values) { return divide_up(values, type == Type::kBf16 ? 2 : 4); }
constexpr std::size_t padded_words_of(Type type, std::size_t values) {
  return round_up(words_of(type, values), kLanes);
}

/// The product of a block of the left operand with a few strips of the right one.
struct Piece {
  const std::uint32_t* a;
  std::size_t a_stride;
  std::size_t rows;
  const std::uint32_t* b;
  std::size_t b_stride;  ///< This is the distance between strips.
  std::size_t words;
  float* sums;  ///< This is [kBlockRows, kSumsStride]. In int8, it holds the bits of integers.
};

template <Type kType>
SHOAL_AVX512_INLINE __m512 add_dots(__m512 sum, __m512i a, __m512i b) {
  if constexpr (kType == Type::kBf16) return add_bf16_dots(sum, a, b);
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

/// Computes some rows of a piece in registers. Sum `kAt` is for row `kAt / kStrips`, and the strip of the remainder.
template <Type kType, std::size_t kStrips, std::size_t... kAt, typename... Sums>
SHOAL_AVX512_INLINE void sum_rows(const Piece& piece, std::size_t row, std::index_sequence<kAt...> /*sums*/,
                                  Sums... sums) {
  const std::uint32_t* a = piece.a + row * piece.a_stride;
  const std::uint32_t* b = piece.b;
  for (const std::uint32_t* end = a + piece.words; a < end; ++a, b += kLanes) {
    ((sums = add_dots<kType>(sums, _mm512_set1_epi32(static_cast<int>(a[kAt / kStrips * piece.a_stride])),
                             _mm512_load_si512(b + kAt % kStrips * piece.b_stride))),
     ...);
  }
  (_mm512_store_ps(piece.sums + (row + kAt / kStrips) * kSumsStride + kAt % kStrips * kLanes, sums), ...);
}

constexpr std::size_t kRowsInRegisters = 8;

template <Type kType, std::size_t... kAt>
SHOAL_AVX512 __attribute__((noinline)) void sum_with_vectors(const Piece piece, std::index_sequence<kAt...> sums) {
  for (std::size_t row = 0; row < piece.rows; row += kRowsInRegisters) {
    sum_rows<kType, sizeof...(kAt) / kRowsInRegisters>(piece, row, sums,
                                                       (static_cast<void>(kAt), _mm512_setzero_ps())...);
  }
}

template <Type kType>
void sum_with_vectors(const Piece& piece, std::size_t strips) {
  if (strips == 1) return sum_with_vectors<kType>(piece, std::make_index_sequence<kRowsInRegisters>());
  if (strips == 2) return sum_with_vectors<kType>(piece, std::make_index_sequence<2 * kRowsInRegisters>());
  sum_with_vectors<kType>(piece, std::make_index_sequence<kMostStrips * kRowsInRegisters>());
}

/// Gives all eight of AMX's tile registers 16 rows of 64 bytes, until the end of the scope. This and the next functions
/// are in assembly because GCC's intrinsics do not tell the compiler that they touch memory.
class AmxRegisters {
 public:
  explicit AmxRegisters(bool are_used) : are_used_(are_used) {
    /// The 64 bytes that `ldtilecfg` reads.
    struct Configuration {
      std::array<std::uint8_t, 16> palette{1};
      std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
      std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kConfiguration;
    if (are_used) asm volatile("ldtilecfg (%0)" : : "r"(&kConfiguration) : "memory");
  }
  AmxRegisters(const AmxRegisters&) = delete;
  AmxRegisters& operator=(const AmxRegisters&) = delete;
  ~AmxRegisters() {
    if (are_used_) asm volatile("tilerelease");
  }

 private:
  bool are_used_;
};

template <int kTile>
void load_tile(const std::uint32_t* words, std::size_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(words), "r"(stride), "n"(kTile) : "memory");
}

template <int kTile>
void store_tile(float* sums) {  // NOLINT(readability-non-const-parameter)
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(sums), "r"(kSumsStride), "n"(kTile) : "memory");
}

template <Type kType, int kSum, int kA, int kB>
void add_tile_product() {
  if constexpr (kType == Type::kBf16) {  // NOLINT(bugprone-branch-clone): the check does not read assembly.
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSum), "n"(kA), "n"(kB));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSum), "n"(kA), "n"(kB));
  }
}

/// Computes a piece of two strips. Tiles 0 to 3 have the sums, 4 and 5 the halves of the block, and 6 and 7 the strips.
template <Type kType>
void sum_with_amx(const Piece piece) {
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  for (std::size_t word = 0; word < piece.words; word += kLanes) {
    load_tile<4>(piece.a + word, piece.a_stride);
    load_tile<6>(piece.b + word * kLanes, kLanes);
    add_tile_product<kType, 0, 4, 6>();
    load_tile<7>(piece.b + piece.b_stride + word * kLanes, kLanes);
    add_tile_product<kType, 1, 4, 7>();
    load_tile<5>(piece.a + kLanes * piece.a_stride + word, piece.a_stride);
    add_tile_product<kType, 2, 5, 6>();
    add_tile_product<kType, 3, 5, 7>();
  }
  store_tile<0>(piece.sums);
  store_tile<1>(piece.sums + kLanes);
  store_tile<2>(piece.sums + kLanes * kSumsStride);
  store_tile<3>(piece.sums + kLanes * kSumsStride + kLanes);
}

/// Writes one strip of a piece's sums to the result. In int8, they are first scaled by their row and their column.
template <Type kType>
SHOAL_AVX512 void write_strip(const float* sums, const float* row_scales, const float* column_scales, const Result out,
                              std::size_t column) {
  const __mmask16 lanes = lanes_before(column, out.matrix.columns);
  const __m512 bias = out.relu_bias != nullptr ? _mm512_maskz_loadu_ps(lanes, out.relu_bias + column) : __m512{};
  for (std::size_t r = 0; r < out.matrix.rows; ++r) {
    float* place = out.matrix.row(r) + column;
    __m512 sum = _mm512_load_ps(sums + r * kSumsStride);
    if constexpr (kType == Type::kInt8)
      sum = _mm512_cvtepi32_ps(_mm512_castps_si512(sum)) * _mm512_load_ps(column_scales + column) * row_scales[r];
    if (out.adds) sum += _mm512_maskz_loadu_ps(lanes, place);
    _mm512_mask_storeu_ps(place, lanes, out.relu_bias != nullptr ? bias_relu(sum, bias) : sum);
  }
}

/// Computes a product block by block. `fill(rows, words, stride, scales)` packs those rows of the left operand.
template <Type kType, typename Fill>
void multiply_blocks(const Fill& fill, const PackedMatrix& b, const Result& out, bool uses_amx,
                     Buffer<std::uint32_t>& block) {
  const std::size_t padded = padded_words_of(kType, b.rows);
  const std::size_t stride = Workspace::stride_for(padded);
  const std::size_t strips = divide_up(out.matrix.columns, kLanes);
  const std::size_t pieces = divide_up(strips, uses_amx ? 2 : kMostStrips);
  block.resize(kBlockRows * stride);
  alignas(kCacheLine) std::array<float, kBlockRows * kSumsStride> sums;
  std::array<float, kBlockRows> scales;
  const AmxRegisters tiles(uses_amx);
  for (std::size_t first = 0; first < out.matrix.rows; first += kBlockRows) {
    const Range rows{first, std::min(first + kBlockRows, out.matrix.rows)};
    const Result own{
        {out.matrix.row(first), rows.size(), out.matrix.columns, out.matrix.stride}, out.adds, out.relu_bias};
    fill(rows, block.data(), stride, scales.data());
    for (std::size_t index = 0; index < pieces; ++index) {
      const Range some = share({0, strips}, index, pieces, uses_amx ? 2 : 1);
      const Piece piece{block.data(),    stride,
                        rows.size(),     &b.words[some.begin * padded * kLanes],
                        padded * kLanes, words_of(kType, b.rows),
                        sums.data()};
      uses_amx ? sum_with_amx<kType>(piece) : sum_with_vectors<kType>(piece, some.size());
      for (std::size_t i = 0; i < some.size(); ++i)
        write_strip<kType>(&sums[i * kLanes], scales.data(), b.scales.data(), own, (some.begin + i) * kLanes);
    }
  }
}

/// Returns a row of `b`, which is empty past the last.
std::span<const float> row_or_none(ConstMatrix b, std::size_t row) {
  return row < b.rows ? std::span(b.row(row), b.columns) : std::span(b.data, 0);
}

SHOAL_AVX512 void pack_bf16_words(ConstMatrix b, std::size_t words, std::size_t strips, std::uint32_t* out) {
  for (std::size_t word = 0; word < words; ++word) {
    const std::span<const float> lower = row_or_none(b, 2 * word);
    const std::span<const float> upper = row_or_none(b, 2 * word + 1);
    for (std::size_t strip = 0; strip < strips; ++strip) {
      _mm512_store_si512(out + (strip * words + word) * kLanes,
                         to_bf16_pairs(load_padded(lower, strip * kLanes), load_padded(upper, strip * kLanes)));
    }
  }
}

SHOAL_AVX512 void pack_int8_strip(ConstMatrix b, std::size_t column, std::size_t words, std::uint32_t* out,
                                  float* scales) {
  __m512 largest = _mm512_set1_ps(std::numeric_limits<float>::min() * INT8_MAX);
  for (std::size_t r = 0; r < b.rows; ++r)
    largest = _mm512_max_ps(largest, _mm512_abs_ps(load_padded(row_or_none(b, r), column)));
  const __m512 unit = largest / float{INT8_MAX};
  _mm512_store_ps(scales + column, unit);
  for (std::size_t word = 0; word < words; ++word) {
    __m512i bytes{};
    for (unsigned byte = 0; byte < 4; ++byte) {
      const __m512i integers = _mm512_cvtps_epi32(load_padded(row_or_none(b, 4 * word + byte), column) / unit);
      bytes |= _mm512_slli_epi32(integers & _mm512_set1_epi32(UINT8_MAX), 8 * byte);
    }
    _mm512_store_si512(out + word * kLanes, bytes);
  }
}

/// Rounds a row to unsigned bytes, and returns their unit.
SHOAL_AVX512 float quantize_row(std::span<const float> values, std::uint32_t* words) {
  // As integers, the sizes of floats keep their order, and that of NaN is the greatest. So NaN becomes the unit.
  __m512i largest = _mm512_set1_epi32(std::bit_cast<int>(std::numeric_limits<float>::min() * UINT8_MAX));
  for (std::size_t at = 0; at < values.size(); at += kLanes)
    largest = _mm512_max_epi32(largest, _mm512_castps_si512(_mm512_abs_ps(load_padded(values, at))));
  const float unit = std::bit_cast<float>(_mm512_reduce_max_epi32(largest)) / UINT8_MAX;
  const float factor = 1 / unit;
  const __m512i in_order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  for (std::size_t at = 0; at < values.size(); at += 4 * kLanes, words += kLanes) {
    const auto integers = [&](std::size_t vector) SHOAL_AVX512_LAMBDA {
      return _mm512_cvtps_epi32(load_padded(values, at + vector * kLanes) * factor);
    };
    const __m512i bytes =
        _mm512_packus_epi16(_mm512_packs_epi32(integers(0), integers(1)), _mm512_packs_epi32(integers(2), integers(3)));
    _mm512_store_si512(words, _mm512_permutexvar_epi32(in_order, bytes));
  }
  return unit;
}

/// Sizes `packed` for `b`, and returns the number of its strips.
std::size_t make_room(Type type, ConstMatrix b, PackedMatrix& packed) {
  const std::size_t columns = round_up(b.columns, 2 * kLanes);
  packed.rows = b.rows;
  packed.words.resize(padded_words_of(type, b.rows) * columns);
  packed.scales.resize(type == Type::kInt8 ? columns : 0);
  return columns / kLanes;
}

}  // namespace

void PackedMatmul::pack_bf16(ConstMatrix b, PackedMatrix& packed) {
  const std::size_t strips = make_room(Type::kBf16, b, packed);
  pack_bf16_words(b, padded_words_of(Type::kBf16, b.rows), strips, packed.words.data());
}

void PackedMatmul::pack_int8(ConstMatrix b, PackedMatrix& packed) {
  const std::size_t words = padded_words_of(Type::kInt8, b.rows);
  for (std::size_t strip = 0, strips = make_room(Type::kInt8, b, packed); strip < strips; ++strip)
    pack_int8_strip(b, strip * kLanes, words, &packed.words[strip * words * kLanes], packed.scales.data());
}

void PackedMatmul::multiply_bf16(Operand a, const PackedMatrix& b, const Result& out) {
  const auto fill = [&](Range rows, std::uint32_t* words, std::size_t stride, float* /*scales*/) {
    round_rows(a, rows, words, stride);
  };
  multiply_blocks<Type::kBf16>(fill, b, out, uses_amx_, block_);
}

void PackedMatmul::multiply_int8(ConstMatrix a, const PackedMatrix& b, const Result& out) {
  const auto fill = [&](Range rows, std::uint32_t* words, std::size_t stride, float* scales) {
    for (std::size_t r = 0; r < rows.size(); ++r)
      scales[r] = quantize_row({a.row(rows.begin + r), a.columns}, words + r * stride);
  };
  multiply_blocks<Type::kInt8>(fill, b, out, uses_amx_, block_);
}

}  // namespace shoal::kernels
#endif
