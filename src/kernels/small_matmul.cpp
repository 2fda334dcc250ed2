#include "kernels/small_matmul.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/small_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// One product out (+)= a * b, in which the value of `a` in row i and column k is a[i * row_step + k * column_step].
struct SmallProduct {
  const float* a;
  std::size_t row_step;
  std::size_t column_step;
  ConstMatrix b;
  bool adds;
  Matrix out;
};

/// Computes a block of the result in registers. Sum `kAt` is for the block's row `kAt / kVectors`, and for the vector
/// of its columns that the remainder gives.
template <std::size_t kVectors, typename Tag, std::size_t... kAt, typename... Sums>
HWY_INLINE void multiply_block(Tag tag, const SmallProduct& product, std::size_t row, std::size_t column,
                               std::index_sequence<kAt...> /*sums*/, Sums... sums) {
  const std::size_t lanes = hn::Lanes(tag);
  const std::size_t row_step = product.row_step;
  const std::size_t stride = product.out.stride;
  const float* a = product.a + row * row_step;
  const float* b = product.b.data + column;
  float* out = product.out.row(row) + column;
  if (product.adds) ((sums = hn::LoadU(tag, out + kAt / kVectors * stride + kAt % kVectors * lanes)), ...);
  for (std::size_t k = 0; k < product.b.rows; ++k, a += product.column_step, b += product.b.stride) {
    ((sums = hn::MulAdd(hn::Set(tag, a[kAt / kVectors * row_step]), hn::LoadU(tag, b + kAt % kVectors * lanes), sums)),
     ...);
  }
  (hn::StoreU(sums, tag, out + kAt / kVectors * stride + kAt % kVectors * lanes), ...);
}

template <std::size_t kVectors, typename Tag, std::size_t... kAt>
HWY_INLINE void multiply_block_from_zero(Tag tag, const SmallProduct& product, std::size_t row, std::size_t column,
                                         std::index_sequence<kAt...> sums) {
  multiply_block<kVectors>(tag, product, row, column, sums, (static_cast<void>(kAt), hn::Zero(tag))...);
}

/// Computes whole groups of `kRows` rows from `row` on, and returns the first row that is left.
template <std::size_t kRows>
HWY_NOINLINE std::size_t multiply_row_groups(const SmallProduct product, std::size_t row) {
  const hn::ScalableTag<float> widest;
  const std::size_t pair = 2 * hn::Lanes(widest);
  const std::size_t whole = product.out.columns / pair * pair;
  for (; row + kRows <= product.out.rows; row += kRows) {
    for (std::size_t column = 0; column < whole; column += pair)
      multiply_block_from_zero<2>(widest, product, row, column, std::make_index_sequence<2 * kRows>());
    for_each_vector(product.out.columns - whole, [&](auto tag, std::size_t at) HWY_ATTR {
      multiply_block_from_zero<1>(tag, product, row, whole + at, std::make_index_sequence<kRows>());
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

void transpose_simd(ConstMatrix from, Matrix out) { copy_transposed(from, out.data, out.stride); }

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
