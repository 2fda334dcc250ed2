#include "kernels/layers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
//
#include <hwy/contrib/math/math-inl.h>

#include "kernels/vectors-inl.h"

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
  // tanh(x) is 2 sigmoid(2x) - 1.
  const auto y = activation == Activation::kTanh ? hn::Add(x, x) : x;
  const auto small = hn::Exp(tag, hn::Neg(hn::Min(hn::Abs(y), hn::Set(tag, 80))));
  const auto top = hn::IfThenElse(hn::IsNaN(y), y, hn::IfThenElse(hn::Lt(y, hn::Zero(tag)), small, one));
  value = hn::Div(top, hn::Add(one, small));
  slope = hn::NegMulAdd(value, value, value);
  if (activation == Activation::kSilu) {
    slope = hn::MulAdd(x, slope, value);
    value = hn::Mul(x, value);
  } else if (activation == Activation::kTanh) {
    slope = hn::Mul(slope, hn::Set(tag, 4));
    value = hn::Sub(hn::Add(value, value), one);
  }
}

void activate_simd(Activation activation, bool is_backward, ConstMatrix input, Matrix out) {
  for (std::size_t r = 0; r < input.rows; ++r) {
    for_each_vector(input.columns, [&](auto tag, std::size_t at) HWY_ATTR {
      auto value = hn::Zero(tag);
      auto slope = value;
      evaluate(tag, activation, hn::LoadU(tag, input.row(r) + at), value, slope);
      hn::StoreU(is_backward ? hn::Mul(slope, hn::LoadU(tag, out.row(r) + at)) : value, tag, out.row(r) + at);
    });
  }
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
      add_to(tag, value, bias_gradient + at);
    });
  }
}

void add_row_dots_simd(ConstMatrix x, const float* weights, float* sums) {
  const hn::ScalableTag<float> tag;
  const std::size_t whole = x.columns - x.columns % hn::Lanes(tag);
  for (std::size_t r = 0; r < x.rows; ++r) {
    const float* row = x.row(r);
    auto products = hn::Zero(tag);
    for (std::size_t at = 0; at < whole; at += hn::Lanes(tag)) {
      products = hn::MulAdd(hn::LoadU(tag, row + at), hn::LoadU(tag, weights + at), products);
    }
    float sum = sum_of(tag, products);
    for (std::size_t at = whole; at < x.columns; ++at) sum += row[at] * weights[at];
    sums[r] += sum;
  }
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
