// These functions of vectors take any float, as those of <cmath> do. Highway's own hold only within a range.
#if defined(SHOAL_KERNELS_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_MATH_INL_H
#undef SHOAL_KERNELS_MATH_INL_H
#else
#define SHOAL_KERNELS_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <cmath>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Returns `result`, but NaN where `x` is.
template <typename Vector>
HWY_INLINE Vector keeping_nan(Vector x, Vector result) {
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

/// Returns the nearest values from `least` to `most`. NaN stays NaN.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> clamp_of(Tag tag, hn::Vec<Tag> x, float least, float most) {
  return keeping_nan(x, hn::Min(hn::Max(x, hn::Set(tag, least)), hn::Set(tag, most)));
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> exp_of(Tag tag, hn::Vec<Tag> x) {
  // The exponential of 89 already overflows to infinity.
  return keeping_nan(x, hn::Exp(tag, hn::Min(x, hn::Set(tag, 89))));
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> log_of(Tag tag, hn::Vec<Tag> x) {
  const auto zero = hn::Zero(tag);
  const auto of_positive = hn::IfThenElse(hn::Eq(x, hn::Set(tag, INFINITY)), x, hn::Log(tag, x));
  const auto of_others = hn::IfThenElse(hn::Eq(x, zero), hn::Set(tag, -INFINITY), hn::Set(tag, NAN));
  return hn::IfThenElse(hn::Gt(x, zero), of_positive, of_others);
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> log1p_of(Tag tag, hn::Vec<Tag> x) {
  const auto one = hn::Set(tag, 1);
  const auto sum = hn::Add(x, one);
  // The quotient makes up for the rounding of the sum.
  const auto result = hn::Mul(log_of(tag, sum), hn::Div(x, hn::Sub(sum, one)));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, one), hn::Eq(x, hn::Set(tag, INFINITY))), x, result);
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> sigmoid_of(Tag tag, hn::Vec<Tag> x) {
  const auto one = hn::Set(tag, 1);
  const auto small = hn::Exp(tag, hn::Neg(hn::Min(hn::Abs(x), hn::Set(tag, 80))));
  return hn::Div(keeping_nan(x, hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), small, one)), hn::Add(one, small));
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> tanh_of(Tag tag, hn::Vec<Tag> x) {
  return keeping_nan(x, hn::Tanh(tag, x));
}

/// Evaluates a polynomial, whose highest coefficient comes first.
template <typename Tag, typename... Floats>
HWY_INLINE hn::Vec<Tag> polynomial_of(Tag tag, hn::Vec<Tag> x, float highest, Floats... others) {
  auto sum = hn::Set(tag, highest);
  ((sum = hn::MulAdd(sum, x, hn::Set(tag, others))), ...);
  return sum;
}

/// Uses the rational approximation that Eigen and XLA use. Beyond 4, the result rounds to 1.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> erf_of(Tag tag, hn::Vec<Tag> x) {
  x = clamp_of(tag, x, -4, 4);
  const auto square = hn::Mul(x, x);
  const auto above = polynomial_of(tag, square, -2.72614226e-10F, 2.77068142e-08F, -2.10102402e-06F, -5.69250639e-05F,
                                   -7.34990630e-04F, -2.95459981e-03F, -1.60960333e-02F);
  const auto below = polynomial_of(tag, square, -1.45660718e-05F, -2.13374055e-04F, -1.68282697e-03F, -7.37332917e-03F,
                                   -1.42647391e-02F);
  return clamp_of(tag, hn::Mul(x, hn::Div(above, below)), -1, 1);
}

template <bool kIsSine, typename Tag>
HWY_INLINE hn::Vec<Tag> sine_or_cosine_of(Tag tag, hn::Vec<Tag> x) {
  constexpr float kHighwaysRange = 39000;
  if (hn::AllTrue(tag, hn::Lt(hn::Abs(x), hn::Set(tag, kHighwaysRange))))
    return kIsSine ? hn::Sin(tag, x) : hn::Cos(tag, x);
  std::array<float, hn::MaxLanes(Tag())> lanes{};
  hn::StoreU(x, tag, lanes.data());
  for (float& lane : lanes) lane = kIsSine ? std::sin(lane) : std::cos(lane);
  return hn::LoadU(tag, lanes.data());
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> sin_of(Tag tag, hn::Vec<Tag> x) {
  return sine_or_cosine_of<true>(tag, x);
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> cos_of(Tag tag, hn::Vec<Tag> x) {
  return sine_or_cosine_of<false>(tag, x);
}

/// Raises vectors to one power. A small multiple of 1/2 takes only products, a root and a division.
class Power {
 public:
  explicit Power(float exponent)
      : exponent_(exponent),
        is_whole_(exponent == std::floor(exponent)),
        is_odd_(std::abs(std::fmod(exponent, 2.0F)) == 1),
        is_simple_(std::abs(exponent) <= kMostFactors && std::fmod(exponent, 0.5F) == 0),
        factors_(is_simple_ ? static_cast<int>(std::abs(exponent)) : 0) {}

  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> of(Tag tag, hn::Vec<Tag> x) const {
    const auto one = hn::Set(tag, 1);
    if (is_simple_) {
      auto product = is_whole_ ? one : hn::Sqrt(x);
      for (int i = 0; i < factors_; ++i) product = hn::Mul(product, x);
      return exponent_ < 0 ? hn::Div(one, product) : product;
    }
    const auto size = exp_of(tag, hn::Mul(hn::Set(tag, exponent_), log_of(tag, is_whole_ ? hn::Abs(x) : x)));
    return is_odd_ ? hn::CopySignToAbs(size, x) : size;
  }

 private:
  static constexpr float kMostFactors = 16;

  float exponent_;
  bool is_whole_;
  bool is_odd_;
  bool is_simple_;
  int factors_;
};

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
