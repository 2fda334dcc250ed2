#include "kernels/update.h"

#include <array>
#include <cmath>

#include "base/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
//
#include <hwy/cache_control.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

template <typename Tag>
HWY_INLINE auto gradient_of(Tag tag, const UpdateParams& step, hn::Vec<Tag> weight, const float* given) {
  auto gradient = hn::Mul(hn::LoadU(tag, given), hn::Set(tag, step.scale));
  if (step.limit < INFINITY) {
    const auto limit = hn::Set(tag, step.limit);
    gradient = hn::IfThenElse(hn::Gt(hn::Abs(gradient), limit), hn::CopySignToAbs(limit, gradient), gradient);
  }
  return hn::MulAdd(weight, hn::Set(tag, step.weight_decay), gradient);
}

/// Applies FTRL. The state is z times the learning rate, and the sum of squares. So a learning rate that changes, or is
/// 0, does no harm.
template <typename Tag>
HWY_INLINE auto follow_the_leader(Tag tag, const UpdateParams& step, hn::Vec<Tag> weight, hn::Vec<Tag> gradient,
                                  float* state, std::size_t stride) {
  const auto beta = hn::Set(tag, step.epsilon);
  const auto squares = hn::LoadU(tag, state + stride);
  const auto more = hn::MulAdd(gradient, gradient, squares);
  // The paper's weights start at 0. Another first weight gets the z that leads to it.
  auto z = hn::IfThenElse(hn::Eq(squares, hn::Zero(tag)), hn::Neg(hn::Mul(beta, weight)), hn::LoadU(tag, state));
  z = hn::MulAdd(gradient, hn::Set(tag, step.learning_rate), z);
  z = hn::NegMulAdd(hn::Sub(hn::Sqrt(more), hn::Sqrt(squares)), weight, z);
  hn::StoreU(z, tag, state);
  hn::StoreU(more, tag, state + stride);
  const auto l1 = hn::Set(tag, step.learning_rate * step.l1);
  const auto resistance = hn::Add(hn::Sqrt(more), hn::Set(tag, step.epsilon + step.learning_rate * step.l2));
  return hn::IfThenZeroElse(hn::Le(hn::Abs(z), l1), hn::Div(hn::Sub(hn::CopySignToAbs(l1, z), z), resistance));
}

template <UpdateRule kRule, bool kStreams>
HWY_INLINE void apply(const UpdateParams& step, UpdateTarget target, std::size_t stride, std::size_t count) {
  float learning_rate = step.learning_rate;
  if constexpr (kRule == UpdateRule::kRowAdagrad) {
    float squares = 0;
    for_each_vector(count, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto gradient = gradient_of(tag, step, hn::LoadU(tag, target.weights + at), target.gradients + at);
      squares += sum_of(tag, hn::Mul(gradient, gradient));
    });
    *target.state += squares / static_cast<float>(count);
    learning_rate /= std::sqrt(*target.state) + step.epsilon;
  }
  for_each_vector(count, [&](auto tag, std::size_t at) HWY_ATTR {
    float* state = target.state + at;
    const auto put = [&](auto weight) HWY_ATTR {
      if constexpr (kStreams && sizeof weight >= 32) return hn::Stream(weight, tag, target.weights + at);
      hn::StoreU(weight, tag, target.weights + at);
    };
    auto weight = hn::LoadU(tag, target.weights + at);
    const auto gradient = gradient_of(tag, step, weight, target.gradients + at);
    auto change = gradient;
    if constexpr (kRule == UpdateRule::kFtrl) {
      return put(follow_the_leader(tag, step, weight, gradient, state, stride));
    } else if constexpr (kRule == UpdateRule::kMomentum) {
      change = hn::MulAdd(hn::LoadU(tag, state), hn::Set(tag, step.momentum), gradient);
      hn::StoreU(change, tag, state);
      if (step.nesterov) change = hn::MulAdd(change, hn::Set(tag, step.momentum), gradient);
    } else if constexpr (kRule == UpdateRule::kAdagrad) {
      const auto squares = hn::MulAdd(gradient, gradient, hn::LoadU(tag, state));
      hn::StoreU(squares, tag, state);
      change = hn::Div(gradient, hn::Add(hn::Sqrt(squares), hn::Set(tag, step.epsilon)));
    } else if constexpr (kRule == UpdateRule::kAdam) {
      auto first = hn::LoadU(tag, state);
      auto second = hn::LoadU(tag, state + stride);
      first = hn::MulAdd(hn::Sub(gradient, first), hn::Set(tag, step.first_gain), first);
      second = hn::MulAdd(hn::MulSub(gradient, gradient, second), hn::Set(tag, step.second_gain), second);
      hn::StoreU(first, tag, state);
      hn::StoreU(second, tag, state + stride);
      change = hn::Div(first, hn::MulAdd(hn::Sqrt(second), hn::Set(tag, step.root_scale), hn::Set(tag, step.epsilon)));
      weight = hn::Mul(weight, hn::Set(tag, step.shrink));
    }
    put(hn::NegMulAdd(change, hn::Set(tag, learning_rate), weight));
  });
}

template <UpdateRule kRule>
void apply_to_all(UpdateParams step, UpdateRange range, std::span<const UpdateTarget> targets) {
  for (const auto& [weights, state, gradients] : targets) {
    const UpdateTarget own{weights + range.first, state + range.first_state, gradients + range.first};
    if (range.is_shared && reinterpret_cast<std::uintptr_t>(own.weights) % kCacheLine == 0) {
      apply<kRule, true>(step, own, range.state_stride, range.count);
      hwy::FlushStream();
    } else {
      apply<kRule, false>(step, own, range.state_stride, range.count);
    }
  }
}

void update_simd(UpdateParams step, UpdateRange range, std::span<const UpdateTarget> targets) {
  constexpr std::array kRules = {apply_to_all<UpdateRule::kSgd>,        apply_to_all<UpdateRule::kAdagrad>,
                                 apply_to_all<UpdateRule::kAdam>,       apply_to_all<UpdateRule::kMomentum>,
                                 apply_to_all<UpdateRule::kRowAdagrad>, apply_to_all<UpdateRule::kFtrl>};
  kRules[static_cast<std::size_t>(step.rule)](step, range, targets);
}

void update_average_simd(float lag, std::size_t count, std::span<const AverageTarget> targets) {
  for (const AverageTarget target : targets) {
    for_each_vector(count, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto change = hn::Sub(hn::LoadU(tag, target.before + at), hn::LoadU(tag, target.after + at));
      const auto offset = hn::Mul(hn::LoadU(tag, target.offsets + at), hn::Set(tag, target.retained));
      hn::StoreU(hn::MulAdd(change, hn::Set(tag, lag), offset), tag, target.offsets + at);
    });
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(update_simd);
HWY_EXPORT(update_average_simd);

void update(const UpdateParams& step, const UpdateRange& range, std::span<const UpdateTarget> targets) {
  HWY_DYNAMIC_DISPATCH(update_simd)(step, range, targets);
}

void update_average(float lag, std::size_t count, std::span<const AverageTarget> targets) {
  HWY_DYNAMIC_DISPATCH(update_average_simd)(lag, count, targets);
}

}  // namespace shoal::kernels
#endif
