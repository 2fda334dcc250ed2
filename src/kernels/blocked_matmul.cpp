#include "kernels/blocked_matmul.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocked_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/wide_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void multiply_panel_simd(Operand a, ConstMatrix panel, bool adds, Matrix out) {
  const auto [row_step, column_step] = a.is_transposed ? std::pair<std::size_t, std::size_t>(1, a.stored.stride)
                                                       : std::pair<std::size_t, std::size_t>(a.stored.stride, 1);
  const std::size_t whole = out.columns / 16 * 16;
  multiply_wide({a.stored.data, row_step, column_step, panel, adds, out.left(whole)});
  const SmallProduct rest{a.stored.data, row_step, column_step, panel.right(whole), adds, out.right(whole)};
  for (std::size_t row = 0; row < out.rows; ++row) {
    for_each_vector(rest.out.columns,
                    [&](auto tag, std::size_t at) HWY_ATTR { multiply_block<1, 1>(tag, rest, row, at, 0); });
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_panel_simd);

void BlockedMatmul::multiply(Operand a, ConstMatrix b, bool adds, Matrix out) {
  // A panel of the right operand takes 32 KB, and stays in the first cache while all rows pass over it.
  constexpr std::size_t kPanelRows = 128;
  constexpr std::size_t kPanelColumns = 64;
  // Fewer rows would not repay the copy.
  constexpr std::size_t kLeastRows = 12;
  panel_.resize(kPanelRows * kPanelColumns);
  for (std::size_t first = 0; first < b.rows; first += kPanelRows) {
    const std::size_t depth = std::min(kPanelRows, b.rows - first);
    const ConstMatrix left = a.is_transposed ? ConstMatrix{a.stored.row(first), depth, out.rows, a.stored.stride}
                                             : a.stored.slice(first, depth);
    for (std::size_t column = 0; column < out.columns; column += kPanelColumns) {
      ConstMatrix panel{b.row(first) + column, depth, std::min(kPanelColumns, out.columns - column), b.stride};
      if (out.rows >= kLeastRows) {
        for (std::size_t k = 0; k < depth; ++k) std::copy_n(panel.row(k), panel.columns, &panel_[k * kPanelColumns]);
        panel = {panel_.data(), depth, panel.columns, kPanelColumns};
      }
      HWY_DYNAMIC_DISPATCH(multiply_panel_simd)
      ({left, a.is_transposed}, panel, adds || first > 0, out.slice(column, panel.columns));
    }
  }
}

}  // namespace shoal::kernels
#endif
