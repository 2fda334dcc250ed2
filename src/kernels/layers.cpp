#include "kernels/layers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/math-inl.h"
#include "kernels/overlapping-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void bias_relu_simd(Matrix x, const float* bias) {
  for (std::size_t r = 0; r < x.rows; ++r) {
    float* row = x.row(r);
    for_each_vector(x.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto sum = hn::Add(hn::LoadU(tag, row + at), hn::LoadU(tag, bias + at));
      hn::StoreU(hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(tag)), sum), tag, row + at);
    });
  }
}

/// Computes the activation's value and its slope at `x`.
template <typename Tag>
HWY_INLINE void evaluate(Tag tag, Activation activation, hn::Vec<Tag> x, hn::Vec<Tag>& value, hn::Vec<Tag>& slope) {
  const auto one = hn::Set(tag, 1);
  if (activation == Activation::kRelu || activation == Activation::kLeakyRelu) {
    slope = hn::IfThenElse(hn::Gt(x, hn::Zero(tag)), one, hn::Set(tag, activation == Activation::kRelu ? 0 : 0.01F));
    value = hn::Mul(x, slope);
    return;
  }
  if (activation == Activation::kTanh) {
    value = tanh_of(tag, x);
    slope = hn::NegMulAdd(value, value, one);
    return;
  }
  value = sigmoid_of(tag, x);
  slope = hn::NegMulAdd(value, value, value);
  if (activation == Activation::kSilu) {
    slope = hn::MulAdd(x, slope, value);
    value = hn::Mul(x, value);
  }
}

HWY_FLATTEN void activate_simd(Activation activation, bool is_backward, ConstMatrix input, Matrix out) {
  const auto compute = [&](auto tag, auto x, auto gradient) HWY_ATTR {
    auto value = hn::Zero(tag);
    auto slope = value;
    evaluate(tag, activation, x, value, slope);
    return is_backward ? hn::Mul(slope, gradient) : value;
  };
  map_values(false, out, compute, input, out);
}

void dropout_simd(Matrix x, const std::uint32_t* row_seeds, float probability) {
  const auto threshold = static_cast<std::int32_t>(probability * 0x1p24F);
  const float scale = 1 / (1 - probability);
  for (std::size_t r = 0; r < x.rows; ++r) {
    float* row = x.row(r);
    for_each_vector(x.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      const hn::RebindToSigned<decltype(tag)> integers;
      const auto dropped = hn::Lt(random_integers(tag, at, row_seeds[r]), hn::Set(integers, threshold));
      const auto kept = hn::Mul(hn::LoadU(tag, row + at), hn::Set(tag, scale));
      hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(tag, dropped), kept), tag, row + at);
    });
  }
}

void relu_backward_simd(Matrix gradient, ConstMatrix output, float scale, float* bias_gradient) {
  for (std::size_t r = 0; r < gradient.rows; ++r) {
    float* row = gradient.row(r);
    const float* outputs = output.row(r);
    for_each_vector(gradient.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto active = hn::Gt(hn::LoadU(tag, outputs + at), hn::Zero(tag));
      const auto value = hn::IfThenElseZero(active, hn::Mul(hn::LoadU(tag, row + at), hn::Set(tag, scale)));
      hn::StoreU(value, tag, row + at);
      if (bias_gradient != nullptr) add_to(tag, value, bias_gradient + at);
    });
  }
}

HWY_FLATTEN void add_row_dots_simd(ConstMatrix x, const float* weights, float* sums) {
  with_widest_tag(x.columns, [&](auto tag) HWY_ATTR {
    for (std::size_t r = 0; r < x.rows; ++r) sums[r] += dot_of_runs(tag, x.columns, x.row(r), weights);
  });
}

void add_weighted_rows_simd(ConstMatrix x, const float* factors, float* sums) {
  for (std::size_t r = 0; r < x.rows; ++r) {
    const float* row = x.row(r);
    const float factor = factors[r];
    for_each_vector(x.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      hn::StoreU(hn::MulAdd(hn::LoadU(tag, row + at), hn::Set(tag, factor), hn::LoadU(tag, sums + at)), tag, sums + at);
    });
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(bias_relu_simd);
HWY_EXPORT(activate_simd);
HWY_EXPORT(dropout_simd);
HWY_EXPORT(relu_backward_simd);
HWY_EXPORT(add_row_dots_simd);
HWY_EXPORT(add_weighted_rows_simd);

void bias_relu(Matrix x, const float* bias) { HWY_DYNAMIC_DISPATCH(bias_relu_simd)(x, bias); }

void activate(Activation activation, ConstMatrix input, Matrix output) {
  HWY_DYNAMIC_DISPATCH(activate_simd)(activation, false, input, output);
}

void activate_backward(Activation activation, ConstMatrix input, Matrix gradient) {
  HWY_DYNAMIC_DISPATCH(activate_simd)(activation, true, input, gradient);
}

void dropout(Matrix x, const std::uint32_t* row_seeds, float probability) {
  HWY_DYNAMIC_DISPATCH(dropout_simd)(x, row_seeds, probability);
}

void relu_backward(Matrix gradient, ConstMatrix output, float scale, float* bias_gradient) {
  HWY_DYNAMIC_DISPATCH(relu_backward_simd)(gradient, output, scale, bias_gradient);
}

void add_row_dots(ConstMatrix x, const float* weights, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_row_dots_simd)(x, weights, sums);
}

void add_weighted_rows(ConstMatrix x, const float* factors, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_weighted_rows_simd)(x, factors, sums);
}

}  // namespace shoal::kernels
#endif
