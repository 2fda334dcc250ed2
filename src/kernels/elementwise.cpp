#include "kernels/elementwise.h"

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

void signed_log1p_simd(std::span<float> values) {
  for_each_vector(values.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    const auto x = hn::LoadU(tag, values.data() + at);
    const auto result = hn::CopySignToAbs(hn::Log1p(tag, hn::Abs(x)), x);
    hn::StoreU(hn::IfThenElse(hn::IsNaN(x), x, result), tag, values.data() + at);
  });
}

void to_bf16_simd(std::span<const float> values, std::uint16_t* out) {
  for_each_vector(values.size(), [&](auto tag, std::size_t at) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(tag)> words;
    const hn::RebindToSigned<decltype(tag)> integers;
    const hn::Rebind<std::uint16_t, decltype(tag)> halves;
    const auto x = hn::LoadU(tag, values.data() + at);
    const auto bits = hn::BitCast(words, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7FFF)));
    const auto result = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Set(words, 0x7FC0), rounded);
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(integers, result)), halves, out + at);
  });
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(sum_simd);
HWY_EXPORT(signed_log1p_simd);
HWY_EXPORT(to_bf16_simd);

void sum(std::span<const float* const> inputs, std::size_t offset, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(sum_simd)(inputs, offset, out);
}

void signed_log1p(std::span<float> values) { HWY_DYNAMIC_DISPATCH(signed_log1p_simd)(values); }

void to_bf16(std::span<const float> values, std::uint16_t* out) { HWY_DYNAMIC_DISPATCH(to_bf16_simd)(values, out); }

}  // namespace shoal::kernels
#endif
