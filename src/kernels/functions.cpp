#include "kernels/functions.h"

#include <array>
#include <numbers>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/functions.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/math-inl.h"
#include "kernels/overlapping-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Evaluates one kind of `Function`, and takes gradients back through it.
template <Function::Kind kKind>
class FunctionOfVectors {
 public:
  explicit FunctionOfVectors(float constant) : constant_(constant), power_(constant), lower_power_(constant - 1) {}

  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> value(Tag tag, hn::Vec<Tag> x) const {
    const auto constant = hn::Set(tag, constant_);
    const auto one = hn::Set(tag, 1);
    switch (kKind) {
      case Kind::kShift:
        return hn::Add(x, constant);
      case Kind::kPower:
        return power_.of(tag, x);
      case Kind::kAtLeast:
        return hn::IfThenElse(hn::Lt(x, constant), constant, x);
      case Kind::kAtMost:
        return hn::IfThenElse(hn::Gt(x, constant), constant, x);
      case Kind::kGreater:
        return hn::IfThenElseZero(hn::Gt(x, constant), one);
      case Kind::kEqual:
        return hn::IfThenElseZero(hn::Eq(x, constant), one);
      case Kind::kAbs:
        return hn::Abs(x);
      case Kind::kFloor:
        return hn::Floor(x);
      case Kind::kExp:
        return exp_of(tag, x);
      case Kind::kLog:
        return log_of(tag, x);
      case Kind::kLog1p:
        return log1p_of(tag, x);
      case Kind::kLogit:
        return log_of(tag, hn::Div(probability(tag, x), hn::Sub(one, probability(tag, x))));
      case Kind::kSoftplus:
        return hn::Add(hn::Max(x, hn::Zero(tag)), log1p_of(tag, exp_of(tag, hn::Neg(hn::Abs(x)))));
      case Kind::kErf:
        return erf_of(tag, x);
      case Kind::kSin:
        return sin_of(tag, x);
      case Kind::kCos:
        return cos_of(tag, x);
      case Kind::kDetach:
        break;
    }
    return x;
  }

  /// Returns the gradient of `x`, whose `result` has the given `gradient`.
  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> backward(Tag tag, hn::Vec<Tag> x, hn::Vec<Tag> result, hn::Vec<Tag> gradient) const {
    const auto constant = hn::Set(tag, constant_);
    const auto one = hn::Set(tag, 1);
    const auto zero = hn::Zero(tag);
    switch (kKind) {
      case Kind::kShift:
        return gradient;
      case Kind::kPower:
        return constant_ == 0 ? zero : hn::Mul(gradient, hn::Mul(constant, lower_power_.of(tag, x)));
      case Kind::kAtLeast:
        return hn::IfThenElseZero(hn::Ge(x, constant), gradient);
      case Kind::kAtMost:
        return hn::IfThenElseZero(hn::Le(x, constant), gradient);
      case Kind::kAbs:
        return hn::IfThenElseZero(hn::Gt(result, zero), hn::Mul(gradient, hn::CopySignToAbs(one, x)));
      case Kind::kExp:
        return hn::Mul(gradient, result);
      case Kind::kLog:
        return hn::Div(gradient, x);
      case Kind::kLog1p:
        return hn::Div(gradient, hn::Add(x, one));
      case Kind::kLogit:
        return hn::Div(gradient, hn::Mul(probability(tag, x), hn::Sub(one, probability(tag, x))));
      case Kind::kSoftplus:
        return hn::Mul(gradient, sigmoid_of(tag, x));
      case Kind::kErf:
        return hn::Mul(hn::Mul(gradient, hn::Set(tag, 2 * std::numbers::inv_sqrtpi_v<float>)),
                       exp_of(tag, hn::Neg(hn::Mul(x, x))));
      case Kind::kSin:
        return hn::Mul(gradient, cos_of(tag, x));
      case Kind::kCos:
        return hn::Neg(hn::Mul(gradient, sin_of(tag, x)));
      case Kind::kGreater:
      case Kind::kEqual:
      case Kind::kFloor:
      case Kind::kDetach:
        break;
    }
    return zero;
  }

 private:
  using Kind = Function::Kind;

  /// Returns the nearest value at which the logit is taken.
  template <typename Tag>
  static HWY_INLINE hn::Vec<Tag> probability(Tag tag, hn::Vec<Tag> x) {
    return clamp_of(tag, x, 1e-30F, 1 - 0x1p-24F);
  }

  float constant_;
  Power power_;
  Power lower_power_;
};

template <Function::Kind kKind>
HWY_FLATTEN void function_loop(float constant, ConstMatrix x, Matrix out) {
  const FunctionOfVectors<kKind> function(constant);
  const auto value = [&](auto tag, auto values) HWY_ATTR { return function.value(tag, values); };
  map_values(false, out, value, x);
}

template <Function::Kind kKind>
HWY_FLATTEN void function_backward_loop(float constant, ConstMatrix x, ConstMatrix result, ConstMatrix gradient,
                                        bool adds, Matrix out) {
  const FunctionOfVectors<kKind> function(constant);
  const auto backward = [&](auto tag, auto... vectors) HWY_ATTR { return function.backward(tag, vectors...); };
  map_values(adds, out, backward, x, result, gradient);
}

/// Returns the forward and the backward loop of a kind. Each kind has its own, so that no loop branches on it.
template <std::size_t... kAt>
auto loops_of(Function::Kind kind, std::index_sequence<kAt...> /*kinds*/) {
  static constexpr std::array kLoops = {
      std::pair(&function_loop<Function::Kind{kAt}>, &function_backward_loop<Function::Kind{kAt}>)...};
  return kLoops[static_cast<std::size_t>(kind)];
}

void apply_function_simd(Function function, ConstMatrix x, Matrix out) {
  loops_of(function.kind, std::make_index_sequence<Function::kKinds>()).first(function.constant, x, out);
}

void function_backward_simd(Function function, ConstMatrix x, ConstMatrix result, ConstMatrix gradient, bool adds,
                            Matrix out) {
  loops_of(function.kind, std::make_index_sequence<Function::kKinds>())
      .second(function.constant, x, result, gradient, adds, out);
}

HWY_FLATTEN void apply_mask_simd(ConstMatrix x, ConstMatrix mask, bool adds, Matrix out) {
  const auto hide = [](auto tag, auto values, auto keeps)
                        HWY_ATTR { return hn::IfThenZeroElse(hn::Eq(keeps, hn::Zero(tag)), values); };
  map_values(adds, out, hide, x, mask);
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(apply_function_simd);
HWY_EXPORT(function_backward_simd);
HWY_EXPORT(apply_mask_simd);

void apply_function(Function function, ConstMatrix x, Matrix out) {
  HWY_DYNAMIC_DISPATCH(apply_function_simd)(function, x, out);
}

void function_backward(Function function, ConstMatrix x, ConstMatrix result, ConstMatrix gradient, bool adds,
                       Matrix out) {
  HWY_DYNAMIC_DISPATCH(function_backward_simd)(function, x, result, gradient, adds, out);
}

void apply_mask(ConstMatrix x, ConstMatrix mask, bool adds, Matrix out) {
  HWY_DYNAMIC_DISPATCH(apply_mask_simd)(x, mask, adds, out);
}

}  // namespace shoal::kernels
#endif
