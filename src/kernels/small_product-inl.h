// This is the register kernel of the products whose operands fit in the first cache.
#if defined(SHOAL_KERNELS_SMALL_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_SMALL_PRODUCT_INL_H
#undef SHOAL_KERNELS_SMALL_PRODUCT_INL_H
#else
#define SHOAL_KERNELS_SMALL_PRODUCT_INL_H
#endif

#include <utility>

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

/// Sum `kAt` is for the block's row `kAt / kVectors`, and for the vector of its columns that the remainder gives.
template <std::size_t kVectors, typename Tag, std::size_t... kAt, typename... Sums>
HWY_INLINE void multiply_into_sums(Tag tag, const SmallProduct& product, std::size_t row, std::size_t column,
                                   std::size_t gap, std::index_sequence<kAt...> /*sums*/, Sums... sums) {
  const std::size_t row_step = product.row_step;
  const std::size_t stride = product.out.stride;
  const float* a = product.a + row * row_step;
  const float* b = product.b.data + column;
  float* out = product.out.row(row) + column;
  if (product.adds) ((sums = hn::LoadU(tag, out + kAt / kVectors * stride + kAt % kVectors * gap)), ...);
  for (std::size_t k = 0; k < product.b.rows; ++k, a += product.column_step, b += product.b.stride) {
    ((sums = hn::MulAdd(hn::Set(tag, a[kAt / kVectors * row_step]), hn::LoadU(tag, b + kAt % kVectors * gap), sums)),
     ...);
  }
  (hn::StoreU(sums, tag, out + kAt / kVectors * stride + kAt % kVectors * gap), ...);
}

template <std::size_t kVectors, typename Tag, std::size_t... kAt>
HWY_INLINE void multiply_from_zero(Tag tag, const SmallProduct& product, std::size_t row, std::size_t column,
                                   std::size_t gap, std::index_sequence<kAt...> sums) {
  multiply_into_sums<kVectors>(tag, product, row, column, gap, sums, (static_cast<void>(kAt), hn::Zero(tag))...);
}

/// Computes a block of the result in registers. In each of its `kRows` rows it has `kVectors` vectors, which start
/// `gap` columns apart and may overlap.
template <std::size_t kRows, std::size_t kVectors, typename Tag>
HWY_INLINE void multiply_block(Tag tag, const SmallProduct& product, std::size_t row, std::size_t column,
                               std::size_t gap) {
  multiply_from_zero<kVectors>(tag, product, row, column, gap, std::make_index_sequence<kRows * kVectors>());
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
