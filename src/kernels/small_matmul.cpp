#include "kernels/small_matmul.h"

#include <algorithm>

#include "base/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/small_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Computes whole groups of `kRows` rows from `row` on, and returns the first row that is left.
template <std::size_t kRows>
HWY_NOINLINE std::size_t multiply_row_groups(const SmallProduct product, std::size_t row) {
  const hn::ScalableTag<float> widest;
  const std::size_t pair = 2 * hn::Lanes(widest);
  const std::size_t whole = product.out.columns / pair * pair;
  for (; row + kRows <= product.out.rows; row += kRows) {
    for (std::size_t column = 0; column < whole; column += pair)
      multiply_block<kRows, 2>(widest, product, row, column, hn::Lanes(widest));
    for_each_vector(product.out.columns - whole, [&](auto tag, std::size_t at) HWY_ATTR {
      multiply_block<kRows, 1>(tag, product, row, whole + at, 0);
    });
  }
  return row;
}

HWY_INLINE void multiply_all_rows(const SmallProduct& product) {
  multiply_row_groups<1>(product, multiply_row_groups<4>(product, multiply_row_groups<6>(product, 0)));
}

void multiply_small_simd(ConstMatrix a, ConstMatrix b, bool adds, Matrix out) {
  multiply_all_rows({a.data, a.stride, 1, b, adds, out});
}

void add_transposed_product_small_simd(ConstMatrix a, ConstMatrix b, Matrix out) {
  // So many rows of both operands stay in the first cache while each block of the result passes over them.
  constexpr std::size_t kRows = 64;
  for (std::size_t first = 0; first < a.rows; first += kRows) {
    const ConstMatrix some{b.row(first), std::min(kRows, a.rows - first), b.columns, b.stride};
    multiply_all_rows({a.row(first), 1, a.stride, some, true, out});
  }
}

/// Transposes squares of 4 by 4 values that lie on top of each other, so that it writes whole cache lines.
HWY_INLINE void transpose_squares(const float* from, std::size_t from_stride, std::size_t rows, float* to,
                                  std::size_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  for (std::size_t i = 0; i < 4 * rows; ++i) to[i % 4 * to_stride + i / 4] = from[i / 4 * from_stride + i % 4];
#else
  const hn::FixedTag<float, 4> four;
  const hn::Repartition<std::uint64_t, decltype(four)> two;
  for (std::size_t i = 0; i < rows; i += 4) {
    const auto row = [&](std::size_t index) HWY_ATTR { return hn::LoadU(four, from + (i + index) * from_stride); };
    const auto put = [&](std::size_t index, auto upper, auto lower) HWY_ATTR {
      const auto a = hn::BitCast(two, upper);
      const auto b = hn::BitCast(two, lower);
      hn::StoreU(hn::BitCast(four, hn::InterleaveLower(two, a, b)), four, to + index * to_stride + i);
      hn::StoreU(hn::BitCast(four, hn::InterleaveUpper(two, a, b)), four, to + (index + 1) * to_stride + i);
    };
    put(0, hn::InterleaveLower(four, row(0), row(1)), hn::InterleaveLower(four, row(2), row(3)));
    put(2, hn::InterleaveUpper(four, row(0), row(1)), hn::InterleaveUpper(four, row(2), row(3)));
  }
#endif
}

void transpose_simd(ConstMatrix from, Matrix out) {
  constexpr std::size_t kBand = kCacheLine / sizeof(float);
  const std::size_t rows = from.rows / 4 * 4;
  const std::size_t columns = from.columns / 4 * 4;
  for (std::size_t i = 0; i < rows; i += kBand) {
    // New weights come from memory or from other cores, so the next band is read ahead, in the order of its addresses.
    const float* ahead = from.row(i + kBand);
    for (std::size_t j = 0; j < columns; j += 4) {
      for (std::size_t line = j; line < j + 4; ++line) __builtin_prefetch(ahead + line * kBand);
      transpose_squares(from.row(i) + j, from.stride, std::min(kBand, rows - i), out.row(j) + i, out.stride);
    }
  }
  for (std::size_t i = 0; i < from.rows; ++i) {
    for (std::size_t j = i < rows ? columns : 0; j < from.columns; ++j) out.row(j)[i] = from.row(i)[j];
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_small_simd);
HWY_EXPORT(add_transposed_product_small_simd);
HWY_EXPORT(transpose_simd);

void multiply_small(ConstMatrix a, ConstMatrix b, bool adds, Matrix out) {
  HWY_DYNAMIC_DISPATCH(multiply_small_simd)(a, b, adds, out);
}

void add_transposed_product_small(ConstMatrix a, ConstMatrix b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(add_transposed_product_small_simd)(a, b, out);
}

void transpose(ConstMatrix from, Matrix out) { HWY_DYNAMIC_DISPATCH(transpose_simd)(from, out); }

}  // namespace shoal::kernels
#endif
