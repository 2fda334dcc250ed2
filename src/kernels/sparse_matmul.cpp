#include "kernels/sparse_matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/range.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

// A nonzero adds its multiple of a row of `b` to a row of `out`. That is one load for each multiply-add, which only the
// first cache can feed. So `b` is copied there piece by piece: a *panel* is 64 of its rows, and as many columns as the
// registers can sum.

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

using Wide = hn::CappedTag<float, kLeastSparseColumns>;
constexpr std::size_t kBlock = NonzeroMask::kBlock;
constexpr std::size_t kMostVectors = hn::MaxLanes(Wide()) == 16 ? 7 : 13;

std::size_t find_nonzeros_simd(ConstMatrix matrix, std::uint64_t* words) {
  std::size_t count = 0;
  for (std::size_t r = 0; r < matrix.rows; ++r) {
    for (std::size_t first = 0; first < matrix.columns; first += kBlock) {
      const float* values = matrix.row(r) + first;
      std::uint64_t word = 0;
      for_each_vector(std::min(kBlock, matrix.columns - first), [&](auto tag, std::size_t at) HWY_ATTR {
        std::uint64_t bits = 0;
        const hn::RebindToUnsigned<decltype(tag)> integers;
        const auto is_zero = hn::Eq(hn::BitCast(integers, hn::LoadU(tag, values + at)), hn::Zero(integers));
        hn::StoreMaskBits(integers, hn::Not(is_zero), reinterpret_cast<std::uint8_t*>(&bits));
        word |= bits << at;
      });
      words[first / kBlock * matrix.rows + r] = word;
      count += static_cast<std::size_t>(std::popcount(word));
    }
  }
  return count;
}

/// The arguments for multiplying by one panel, which is a block of the second operand that fits the first cache.
struct Part {
  const float* a;
  std::size_t a_row_step;
  std::size_t a_column_step;
  const std::uint64_t* words;
  const float* panel;
  /// The last vector of `out` ends where `out` does, and so may overlap the one before. Both then get the same sums.
  Matrix out;
  bool adds;
  bool is_paired;
};

template <bool kIsPaired>
HWY_INLINE hn::Vec<Wide> multiply_add(hn::Vec<Wide> factor, const float* values, hn::Vec<Wide> sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (kIsPaired) {
    // Highway lacks this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(factor.raw), "m"(*reinterpret_cast<const __m512*>(values)));
    return sum;
  }
#endif
  const auto other = hn::Load(Wide(), values);
  if constexpr (!kIsPaired) return hn::MulAdd(factor, other, sum);
  const hn::RebindToUnsigned<Wide> words;
  const auto lower = [&](auto pairs)
                         HWY_ATTR { return hn::BitCast(Wide(), hn::ShiftLeft<16>(hn::BitCast(words, pairs))); };
  const auto upper = [&](auto pairs)
                         HWY_ATTR { return hn::And(pairs, hn::BitCast(Wide(), hn::Set(words, 0xFFFF0000U))); };
  return hn::MulAdd(lower(factor), lower(other), hn::MulAdd(upper(factor), upper(other), sum));
}

template <bool kIsPaired, std::size_t... kAt, typename... Sums>
HWY_INLINE void sum_row(const Part& part, std::size_t r, std::index_sequence<kAt...> /*vectors*/, Sums... sums) {
  const Wide tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto place = [&](std::size_t at) HWY_ATTR {
    return part.out.row(r) + (at + 1 < sizeof...(kAt) ? at * lanes : part.out.columns - lanes);
  };
  if (part.adds) ((sums = hn::LoadU(tag, place(kAt))), ...);
  const float* factors = part.a + r * part.a_row_step;
  for (std::uint64_t word = part.words[r]; word != 0; word &= word - 1) {
    const auto k = static_cast<std::size_t>(__builtin_ctzll(word));
    const auto factor = hn::Set(tag, factors[k * part.a_column_step]);
    const float* values = part.panel + k * sizeof...(kAt) * lanes;
    // This hides how the address was computed. With an index in it, a load and its multiply-add take two slots on
    // Intel's CPUs.
    asm("" : "+r"(values));
    ((sums = multiply_add<kIsPaired>(factor, values + kAt * lanes, sums)), ...);
  }
  (hn::StoreU(sums, tag, place(kAt)), ...);
}

template <bool kIsPaired, std::size_t... kAt>
HWY_INLINE void sum_rows(const Part& part, std::index_sequence<kAt...> vectors) {
  constexpr std::size_t kAhead = 2;
  for (std::size_t r = 0; r < part.out.rows; ++r) {
    const float* next = part.out.row(r + kAhead);
    for (std::size_t at = 0; at < sizeof...(kAt) * hn::Lanes(Wide()); at += 16) __builtin_prefetch(next + at);
    if (part.a_column_step == 1) {
      for (std::size_t at = 0; at < kBlock; at += 16) __builtin_prefetch(part.a + (r + kAhead) * part.a_row_step + at);
    } else {
      for (std::size_t k = r % 16 * 4; k < r % 16 * 4 + 4; ++k)
        __builtin_prefetch(part.a + k * part.a_column_step + r + 16);
    }
    sum_row<kIsPaired>(part, r, vectors, (static_cast<void>(kAt), hn::Zero(Wide()))...);
  }
}

template <std::size_t kVectors = kMostVectors>
HWY_NOINLINE void run_part(Part part, std::size_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return run_part<kVectors - 1>(part, vectors);
  }
  const std::make_index_sequence<kVectors> all;
  part.is_paired ? sum_rows<true>(part, all) : sum_rows<false>(part, all);
}

/// Copies `rows` and `columns` of `b`, as it is read, to `panel`.
HWY_INLINE void fill_panel(Operand b, Range rows, Range columns, std::size_t vectors, float* panel) {
  const Wide tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto column = [&](std::size_t at) { return std::min(columns.begin + at * lanes, columns.end - lanes); };
  if (b.is_transposed) {
    for (std::size_t at = 0; at < vectors; ++at) {
      copy_transposed({b.matrix.row(column(at)) + rows.begin, lanes, rows.size(), b.matrix.stride}, panel + at * lanes,
                      vectors * lanes);
    }
    return;
  }
  for (std::size_t k = rows.begin; k < rows.end; ++k) {
    for (std::size_t at = 0; at < vectors; ++at, panel += lanes)
      hn::Store(hn::LoadU(tag, b.matrix.row(k) + column(at)), tag, panel);
  }
}

void multiply_sparse_simd(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out) {
  const std::size_t lanes = hn::Lanes(Wide());
  const std::size_t vectors = divide_up(out.columns, lanes);
  const std::size_t panels = divide_up(vectors, kMostVectors);
  const std::size_t row_step = a.is_transposed ? 1 : a.matrix.stride;
  const std::size_t column_step = a.is_transposed ? a.matrix.stride : 1;
  alignas(kCacheLine) std::array<float, kBlock * kMostVectors * hn::MaxLanes(Wide())> panel;
  for (std::size_t index = 0; index < panels; ++index) {
    const Range own = share({0, vectors}, index, panels);
    const Range columns{own.begin * lanes, std::min(own.end * lanes, out.columns)};
    for (std::size_t first = 0; first < nonzeros.columns(); first += kBlock) {
      fill_panel(b, {first, std::min(first + kBlock, nonzeros.columns())}, columns, own.size(), panel.data());
      run_part({a.matrix.data + first * column_step, row_step, column_step, nonzeros.block(first / kBlock),
                panel.data(), out.right(columns.begin).left(columns.size()), adds || first > 0, a.is_paired},
               own.size());
    }
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {
namespace {

/// Swaps the off-diagonal halves of the square, then those of its quarters, and so on.
void transpose_bits(std::array<std::uint64_t, NonzeroMask::kBlock>& words) {
  std::uint64_t lower = UINT32_MAX;
#pragma GCC unroll 6
  for (std::size_t half = 32; half > 0; half /= 2, lower ^= lower << half) {
    for (std::size_t first = 0; first < words.size(); first += 2 * half) {
      for (std::size_t i = first; i < first + half; ++i) {
        const std::uint64_t difference = ((words[i] >> half) ^ words[i + half]) & lower;
        words[i] ^= difference << half;
        words[i + half] ^= difference;
      }
    }
  }
}

}  // namespace

HWY_EXPORT(find_nonzeros_simd);
HWY_EXPORT(multiply_sparse_simd);

void NonzeroMask::reshape(std::size_t rows, std::size_t columns) {
  rows_ = rows;
  columns_ = columns;
  words_.resize(divide_up(columns, kBlock) * rows);
}

void NonzeroMask::find(ConstMatrix matrix) {
  reshape(matrix.rows, matrix.columns);
  count_ = HWY_DYNAMIC_DISPATCH(find_nonzeros_simd)(matrix, words_.data());
}

void NonzeroMask::transpose(const NonzeroMask& other) {
  reshape(other.columns_, other.rows_);
  count_ = other.count_;
  for (std::size_t row = 0; row < rows_; row += kBlock) {
    for (std::size_t column = 0; column < columns_; column += kBlock) {
      std::array<std::uint64_t, kBlock> square{};
      std::copy_n(other.block(row / kBlock) + column, std::min(kBlock, columns_ - column), square.data());
      transpose_bits(square);
      std::copy_n(square.data(), std::min(kBlock, rows_ - row), words_.data() + column / kBlock * rows_ + row);
    }
  }
}

void multiply_sparse(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out) {
  HWY_DYNAMIC_DISPATCH(multiply_sparse_simd)(a, nonzeros, b, adds, out);
}

}  // namespace shoal::kernels
#endif
