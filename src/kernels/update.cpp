#include "kernels/update.h"

#include "base/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

template <Rule kRule>
HWY_INLINE void apply(Step step, float* weights, std::size_t stride, const float* gradients, std::size_t count) {
  for_each_vector(count, [&](auto tag, std::size_t at) HWY_ATTR {
    float* weight = weights + at;
    const auto before = hn::LoadU(tag, weight);
    const auto gradient = hn::MulAdd(before, hn::Set(tag, step.weight_decay), hn::LoadU(tag, gradients + at));
    auto change = gradient;
    if constexpr (kRule == Rule::kAdagrad) {
      const auto squares = hn::MulAdd(gradient, gradient, hn::LoadU(tag, weight + stride));
      hn::StoreU(squares, tag, weight + stride);
      change = hn::Div(gradient, hn::Add(hn::Sqrt(squares), hn::Set(tag, step.epsilon)));
    } else if constexpr (kRule == Rule::kAdam) {
      auto first = hn::LoadU(tag, weight + stride);
      auto second = hn::LoadU(tag, weight + 2 * stride);
      first = hn::MulAdd(hn::Sub(gradient, first), hn::Set(tag, step.first_gain), first);
      second = hn::MulAdd(hn::MulSub(gradient, gradient, second), hn::Set(tag, step.second_gain), second);
      hn::StoreU(first, tag, weight + stride);
      hn::StoreU(second, tag, weight + 2 * stride);
      change = hn::Div(first, hn::MulAdd(hn::Sqrt(second), hn::Set(tag, step.root_scale), hn::Set(tag, step.epsilon)));
    }
    hn::StoreU(hn::NegMulAdd(change, hn::Set(tag, step.rate), before), tag, weight);
  });
}

template <Rule kRule>
void apply_to_records(Step step, std::span<float* const> records, const float* const* gradients, std::size_t width) {
  constexpr std::size_t kAhead = 8;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (i + kAhead < records.size()) {
      prefetch(records[i + kAhead], width * (1 + state_count(kRule)) * sizeof(float));
    }
    apply<kRule>(step, records[i], width, gradients[i], width);
  }
}

void update_simd(Step step, float* weights, std::size_t stride, const float* gradients, std::size_t count) {
  switch (step.rule) {
    case Rule::kSgd:
      return apply<Rule::kSgd>(step, weights, stride, gradients, count);
    case Rule::kAdagrad:
      return apply<Rule::kAdagrad>(step, weights, stride, gradients, count);
    case Rule::kAdam:
      return apply<Rule::kAdam>(step, weights, stride, gradients, count);
  }
}

void update_records_simd(Step step, std::span<float* const> records, const float* const* gradients, std::size_t width) {
  switch (step.rule) {
    case Rule::kSgd:
      return apply_to_records<Rule::kSgd>(step, records, gradients, width);
    case Rule::kAdagrad:
      return apply_to_records<Rule::kAdagrad>(step, records, gradients, width);
    case Rule::kAdam:
      return apply_to_records<Rule::kAdam>(step, records, gradients, width);
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(update_simd);
HWY_EXPORT(update_records_simd);

void update(const Step& step, float* weights, std::size_t state_stride, const float* gradients, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(update_simd)(step, weights, state_stride, gradients, count);
}

void update_records(const Step& step, std::span<float* const> records, const float* const* gradients,
                    std::size_t width) {
  HWY_DYNAMIC_DISPATCH(update_records_simd)(step, records, gradients, width);
}

}  // namespace shoal::kernels
#endif
