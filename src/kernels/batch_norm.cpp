#include "kernels/batch_norm.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/overlapping-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

HWY_FLATTEN void add_column_sums_simd(ConstMatrix a, ConstMatrix b, double* sums, double* products) {
  // The sums stay in registers over so many rows, which stay in the first cache.
  constexpr std::size_t kRows = 8;
  for (std::size_t first = 0; first < a.rows; first += kRows) {
    for_each_vector<double>(a.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      const hn::Rebind<float, decltype(tag)> floats;
      auto sum = hn::LoadU(tag, sums + at);
      auto product = hn::LoadU(tag, products + at);
      for (std::size_t row = first; row < std::min(first + kRows, a.rows); ++row) {
        const auto values = hn::PromoteTo(tag, hn::LoadU(floats, a.row(row) + at));
        sum = hn::Add(sum, values);
        product = hn::MulAdd(values, hn::PromoteTo(tag, hn::LoadU(floats, b.row(row) + at)), product);
      }
      hn::StoreU(sum, tag, sums + at);
      hn::StoreU(product, tag, products + at);
    });
  }
}

/// Works as `map_values` does, and gives `compute` the `lines` at `x` as its first vector.
template <typename Compute, typename... Inputs>
HWY_INLINE void map_lines(bool adds, Matrix out, const Compute& compute, ConstMatrix x, ColumnLines lines,
                          Inputs... inputs) {
  const auto with_line = [&](auto tag, auto values, auto means, auto slopes, auto offsets, auto... others) HWY_ATTR {
    return compute(tag, hn::MulAdd(hn::Sub(values, means), slopes, offsets), others...);
  };
  map_values(adds, out, with_line, x, repeated_row(lines.means, x.columns), repeated_row(lines.slopes, x.columns),
             repeated_row(lines.offsets, x.columns), inputs...);
}

HWY_FLATTEN void normalize_columns_simd(ConstMatrix x, ColumnLines lines, bool has_relu, Matrix out) {
  const float least = has_relu ? 0 : -INFINITY;
  const auto cut_off = [&](auto tag, auto line)
                           HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(line, hn::Set(tag, least)), line); };
  map_lines(false, out, cut_off, x, lines);
}

HWY_FLATTEN void normalize_columns_backward_simd(ConstMatrix x, ColumnLines lines, const float* factors,
                                                 ConstMatrix gradient, bool adds, Matrix out) {
  const auto scale_rest = [](auto /*tag*/, auto line, auto own, auto factor)
                              HWY_ATTR { return hn::Mul(hn::Sub(own, line), factor); };
  map_lines(adds, out, scale_rest, x, lines, gradient, repeated_row(factors, x.columns));
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(add_column_sums_simd);
HWY_EXPORT(normalize_columns_simd);
HWY_EXPORT(normalize_columns_backward_simd);

void add_column_sums(ConstMatrix a, ConstMatrix b, double* sums, double* products) {
  HWY_DYNAMIC_DISPATCH(add_column_sums_simd)(a, b, sums, products);
}

void normalize_columns(ConstMatrix x, ColumnLines lines, bool has_relu, Matrix out) {
  HWY_DYNAMIC_DISPATCH(normalize_columns_simd)(x, lines, has_relu, out);
}

void normalize_columns_backward(ConstMatrix x, ColumnLines lines, const float* factors, ConstMatrix gradient, bool adds,
                                Matrix out) {
  HWY_DYNAMIC_DISPATCH(normalize_columns_backward_simd)(x, lines, factors, gradient, adds, out);
}

}  // namespace shoal::kernels
#endif
