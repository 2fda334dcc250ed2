// This covers a product with the largest blocks that the registers hold. Its columns are a multiple of 16.
#if defined(SHOAL_KERNELS_WIDE_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_WIDE_PRODUCT_INL_H
#undef SHOAL_KERNELS_WIDE_PRODUCT_INL_H
#else
#define SHOAL_KERNELS_WIDE_PRODUCT_INL_H
#endif

#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

using WideTag = hn::CappedTag<float, 16>;

/// Computes strips of `kVectors` vectors from `column` on, and returns the first column that is left.
template <std::size_t kVectors>
HWY_INLINE std::size_t multiply_strips(const SmallProduct& product, std::size_t column) {
  constexpr WideTag kTag;
  const std::size_t lanes = hn::Lanes(kTag);
  for (; column + kVectors * lanes <= product.out.columns; column += kVectors * lanes) {
    std::size_t row = 0;
    for (; row + 6 <= product.out.rows; row += 6) multiply_block<6, kVectors>(kTag, product, row, column, lanes);
    for (; row + 2 <= product.out.rows; row += 2) multiply_block<2, kVectors>(kTag, product, row, column, lanes);
    if (row < product.out.rows) multiply_block<1, kVectors>(kTag, product, row, column, lanes);
  }
  return column;
}

/// Each value is summed in the order of the inner index, whichever block it falls in.
HWY_NOINLINE HWY_FLATTEN inline void multiply_wide(const SmallProduct product) {
  // Only AVX-512 and NEON have the 32 registers that four vectors need.
  constexpr bool kHas32Registers = hn::MaxLanes(WideTag()) == 16 || HWY_ARCH_ARM_A64 != 0;
  const std::size_t column = kHas32Registers ? multiply_strips<4>(product, 0) : 0;
  multiply_strips<1>(product, multiply_strips<2>(product, column));
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
