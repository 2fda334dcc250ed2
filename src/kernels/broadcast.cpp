#include "kernels/broadcast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/broadcast.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

template <bool kBroadcasts, bool kAdds, bool kSums>
HWY_NOINLINE void multiply_lines(std::size_t lines, IndexedRows<const float> a, IndexedRows<const float> b,
                                 IndexedRows<float> out) {
  for (std::size_t line = 0; line < lines; ++line) {
    const float* values = a.row(line);
    const float* factors = b.row(line);
    const float factor = kBroadcasts ? *factors : 0;
    float* results = out.row(line);
    float sum = 0;
    for_each_vector(a.matrix.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto product =
          hn::MulAdd(hn::LoadU(tag, values + at), kBroadcasts ? hn::Set(tag, factor) : hn::LoadU(tag, factors + at),
                     kAdds && !kSums ? hn::LoadU(tag, results + at) : hn::Zero(tag));
      if constexpr (kSums) {
        sum += sum_of(tag, product);
      } else {
        hn::StoreU(product, tag, results + at);
      }
    });
    if constexpr (kSums) *results = kAdds ? *results + sum : sum;
  }
}

template <bool kBroadcasts, bool kAdds>
auto* choose_loop(bool sums) {
  return sums ? multiply_lines<kBroadcasts, kAdds, true> : multiply_lines<kBroadcasts, kAdds, false>;
}

void multiply_add_simd(std::size_t lines, IndexedRows<const float> a, IndexedRows<const float> b, bool adds,
                       IndexedRows<float> out) {
  const bool sums = out.matrix.columns != a.matrix.columns;
  auto* loop = b.matrix.columns == 1 ? (adds ? choose_loop<true, true>(sums) : choose_loop<true, false>(sums))
                                     : (adds ? choose_loop<false, true>(sums) : choose_loop<false, false>(sums));
  loop(lines, a, b, out);
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_add_simd);

void multiply_add(std::size_t lines, IndexedRows<const float> a, IndexedRows<const float> b, bool adds,
                  IndexedRows<float> out) {
  const std::size_t columns = a.matrix.columns;
  const auto is_contiguous = [&](const auto& each) {
    return each.indices == nullptr && each.matrix.columns == columns && each.matrix.stride == columns;
  };
  const bool is_constant = b.matrix.columns == 1 && b.matrix.stride == 0;
  if (lines > 0 && is_contiguous(a) && is_contiguous(out) && (is_constant || is_contiguous(b))) {
    // Narrow tensors fill the vectors only as one long line.
    a.matrix.columns = out.matrix.columns = lines * columns;
    b.matrix.columns = is_constant ? 1 : lines * columns;
    lines = 1;
  }
  HWY_DYNAMIC_DISPATCH(multiply_add_simd)(lines, a, b, adds, out);
}

}  // namespace shoal::kernels
#endif
