#include "kernels/elementwise.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
//
#include <hwy/contrib/math/math-inl.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void sum_simd(std::span<const float* const> inputs, std::size_t offset, std::span<float> out) {
  for_each_vector(out.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    auto total = hn::Zero(tag);
    for (const float* input : inputs) total = hn::Add(total, hn::LoadU(tag, input + offset + at));
    hn::StoreU(total, tag, out.data() + at);
  });
}

void add_rows_simd(std::span<const float* const> rows, const std::uint32_t* places, std::size_t width, float* sums) {
  for_each_vector(width, [&](auto tag, std::size_t at) HWY_ATTR {
    for (std::size_t i = 0; i < rows.size(); ++i)
      add_to(tag, hn::LoadU(tag, rows[i] + at), sums + places[i] * width + at);
  });
}

void signed_log1p_simd(std::span<float> values) {
  for_each_vector(values.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    const auto x = hn::LoadU(tag, values.data() + at);
    const auto result = hn::CopySignToAbs(hn::Log1p(tag, hn::Abs(x)), x);
    hn::StoreU(hn::IfThenElse(hn::IsNaN(x), x, result), tag, values.data() + at);
  });
}

void fill_uniform_simd(Random random, float bound, std::span<float> out) {
  // The compiler vectorizes this where the CPU multiplies vectors of 64-bit integers.
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = bound * random.symmetric(i);
}

void to_fp16_simd(std::span<const float> values, const std::uint32_t* seed, std::uint16_t* out) {
  for_each_vector(values.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    const hn::Rebind<hwy::float16_t, decltype(tag)> halves;
    const auto x = hn::Min(hn::Max(hn::LoadU(tag, values.data() + at), hn::Set(tag, -65504)), hn::Set(tag, 65504));
    // `gap` is the distance between the two neighbours of x. The result is one of those, so the conversion is exact.
    const auto gap =
        hn::Mul(hn::Max(hn::And(x, hn::Set(tag, INFINITY)), hn::Set(tag, 0x1p-14F)), hn::Set(tag, 0x1p-10F));
    auto lift = hn::Set(tag, 0.5F);
    if (seed != nullptr)
      lift = hn::Mul(hn::ConvertTo(tag, hn::ShiftRight<12>(random_integers(tag, at, *seed))), hn::Set(tag, 0x1p-12F));
    const auto rounded = hn::Mul(hn::Floor(hn::Add(hn::Div(x, gap), lift)), gap);
    hn::StoreU(hn::DemoteTo(halves, rounded), halves, reinterpret_cast<hwy::float16_t*>(out + at));
  });
}

void from_fp16_simd(const std::uint16_t* values, std::span<float> out) {
  for_each_vector(out.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    const hn::Rebind<hwy::float16_t, decltype(tag)> halves;
    const auto x = hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(values + at));
    hn::StoreU(hn::PromoteTo(tag, x), tag, out.data() + at);
  });
}

float sum_of_squares_simd(std::span<const float> values) {
  const hn::ScalableTag<float> tag;
  auto squares = hn::Zero(tag);
  std::size_t at = 0;
  for (; at + hn::Lanes(tag) <= values.size(); at += hn::Lanes(tag)) {
    const auto x = hn::LoadU(tag, values.data() + at);
    squares = hn::MulAdd(x, x, squares);
  }
  float sum = sum_of(tag, squares);
  for (; at < values.size(); ++at) sum += values[at] * values[at];
  return sum;
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(sum_simd);
HWY_EXPORT(add_rows_simd);
HWY_EXPORT(signed_log1p_simd);
HWY_EXPORT(fill_uniform_simd);
HWY_EXPORT(to_fp16_simd);
HWY_EXPORT(from_fp16_simd);
HWY_EXPORT(sum_of_squares_simd);

void sum(std::span<const float* const> inputs, std::size_t offset, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(sum_simd)(inputs, offset, out);
}

void add_rows(std::span<const float* const> rows, const std::uint32_t* places, std::size_t width, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_rows_simd)(rows, places, width, sums);
}

void signed_log1p(std::span<float> values) { HWY_DYNAMIC_DISPATCH(signed_log1p_simd)(values); }

void fill_uniform(Random random, float bound, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(fill_uniform_simd)(random, bound, out);
}

void to_fp16(std::span<const float> values, std::uint16_t* out, std::optional<std::uint32_t> seed) {
  HWY_DYNAMIC_DISPATCH(to_fp16_simd)(values, seed ? &*seed : nullptr, out);
}

void from_fp16(const std::uint16_t* values, std::span<float> out) { HWY_DYNAMIC_DISPATCH(from_fp16_simd)(values, out); }

float sum_of_squares(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(sum_of_squares_simd)(values); }

}  // namespace shoal::kernels
#endif
