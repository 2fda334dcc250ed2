// These helpers cover a short run of values with vectors of one width, of which the last may overlap the one before it.
// A run of 26 then takes two steps, with no loop over a remainder, and nothing is read past its end.
#if defined(SHOAL_KERNELS_OVERLAPPING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_OVERLAPPING_INL_H
#undef SHOAL_KERNELS_OVERLAPPING_INL_H
#else
#define SHOAL_KERNELS_OVERLAPPING_INL_H
#endif

#include <cstddef>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Calls `body(tag)` with the widest vector that `count` values fill, unless there are none. The helpers below need
/// such a tag.
template <typename Body>
HWY_INLINE void with_widest_tag(std::size_t count, const Body& body) {
  constexpr hn::ScalableTag<float> kWidest;
  if (count >= hn::Lanes(kWidest)) return body(kWidest);
  if constexpr (hn::MaxLanes(kWidest) > 8) {
    if (count >= 8) return body(hn::CappedTag<float, 8>());
  }
  if constexpr (hn::MaxLanes(kWidest) > 4) {
    if (count >= 4) return body(hn::CappedTag<float, 4>());
  }
  if (count > 0) body(hn::CappedTag<float, 1>());
}

/// Writes `count` values to `out`, or `adds` them. `compute(at)` gives the vector from `at` on, and may read it in
/// `out`.
template <typename Tag, typename Compute>
HWY_INLINE void write_run(Tag tag, std::size_t count, bool adds, float* out, const Compute& compute) {
  const auto result = [&](std::size_t at) HWY_ATTR {
    const auto values = compute(at);
    return adds ? hn::Add(values, hn::LoadU(tag, out + at)) : values;
  };
  const std::size_t last = count - hn::Lanes(tag);
  const auto last_result = result(last);
  for (std::size_t at = 0; at < last; at += hn::Lanes(tag)) hn::StoreU(result(at), tag, out + at);
  hn::StoreU(last_result, tag, out + last);
}

/// Returns the sum of `count` terms, of which `term(at)` gives the vector from `at` on.
template <typename Tag, typename Term>
HWY_INLINE float sum_terms(Tag tag, std::size_t count, const Term& term) {
  const std::size_t last = count - hn::Lanes(tag);
  const std::size_t overlap = (hn::Lanes(tag) - count % hn::Lanes(tag)) % hn::Lanes(tag);
  auto sums = hn::IfThenZeroElse(hn::FirstN(tag, overlap), term(last));
  for (std::size_t at = 0; at < last; at += hn::Lanes(tag)) sums = hn::Add(sums, term(at));
  return sum_of(tag, sums);
}

template <typename Tag>
HWY_INLINE float sum_of_run(Tag tag, std::size_t count, const float* values) {
  return sum_terms(tag, count, [&](std::size_t at) HWY_ATTR { return hn::LoadU(tag, values + at); });
}

template <typename Tag>
HWY_INLINE float dot_of_runs(Tag tag, std::size_t count, const float* a, const float* b) {
  return sum_terms(tag, count,
                   [&](std::size_t at) HWY_ATTR { return hn::Mul(hn::LoadU(tag, a + at), hn::LoadU(tag, b + at)); });
}

/// Sets `out` to `compute(tag, vectors...)` of the `inputs`, which have its shape, or `adds` that to it. An input may
/// be `out` itself, and one with a stride of 0 repeats its row.
template <typename Compute, typename... Inputs>
HWY_INLINE void map_values(bool adds, Matrix out, const Compute& compute, Inputs... inputs) {
  // Narrow matrices fill the vectors only as one long row.
  if ((out.is_contiguous() && ... && inputs.is_contiguous())) out = {out.data, 1, out.rows * out.columns, 0};
  with_widest_tag(out.columns, [&](auto tag) HWY_ATTR {
    for (std::size_t row = 0; row < out.rows; ++row) {
      write_run(tag, out.columns, adds, out.row(row),
                [&](std::size_t at) HWY_ATTR { return compute(tag, hn::LoadU(tag, inputs.row(row) + at)...); });
    }
  });
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
