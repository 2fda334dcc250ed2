#include "kernels/interaction.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interaction.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void fm_forward_simd(Fields fields, const float* table_rows, Matrix embedded, Matrix sums, float* logits) {
  const std::size_t dim = fields.dim;
  const std::size_t width = dim + 1;
  for (std::size_t r = 0; r < embedded.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    float* out = embedded.row(r);
    float logit = 0;
    for_each_vector(dim, [&](auto tag, std::size_t at) HWY_ATTR {
      auto sum = hn::Zero(tag);
      auto pairs = hn::Zero(tag);
      for (std::size_t f = 0; f < fields.count; ++f) {
        const auto factors = hn::LoadU(tag, table_rows + slots[f] * width + at);
        hn::StoreU(factors, tag, out + f * dim + at);
        // Each field times all before it. The usual difference of squares would cancel digits.
        pairs = hn::MulAdd(factors, sum, pairs);
        sum = hn::Add(sum, factors);
      }
      hn::StoreU(sum, tag, sums.row(r) + at);
      logit += sum_of(tag, pairs);
    });
    for (std::size_t f = 0; f < fields.count; ++f) logit += table_rows[slots[f] * width + dim];
    logits[r] = logit;
  }
}

void fm_backward_simd(Fields fields, ConstMatrix embedded, ConstMatrix sums, const float* logit_gradients,
                      ConstMatrix embedded_gradients, float* row_gradients) {
  const std::size_t dim = fields.dim;
  const std::size_t width = dim + 1;
  for (std::size_t r = 0; r < embedded.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    const float* factors = embedded.row(r);
    const float* from_above = embedded_gradients.row(r);
    const float logit_gradient = logit_gradients[r];
    for_each_vector(dim, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto sum = hn::LoadU(tag, sums.row(r) + at);
      const auto scale = hn::Set(tag, logit_gradient);
      for (std::size_t f = 0; f < fields.count; ++f) {
        const auto others = hn::Sub(sum, hn::LoadU(tag, factors + f * dim + at));
        add_to(tag, hn::MulAdd(others, scale, hn::LoadU(tag, from_above + f * dim + at)),
               row_gradients + slots[f] * width + at);
      }
    });
    for (std::size_t f = 0; f < fields.count; ++f) row_gradients[slots[f] * width + dim] += logit_gradient;
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(fm_forward_simd);
HWY_EXPORT(fm_backward_simd);

void fm_forward(const Fields& fields, const float* table_rows, Matrix embedded, Matrix sums, float* logits) {
  HWY_DYNAMIC_DISPATCH(fm_forward_simd)(fields, table_rows, embedded, sums, logits);
}

void fm_backward(const Fields& fields, ConstMatrix embedded, ConstMatrix sums, const float* logit_gradients,
                 ConstMatrix embedded_gradients, float* row_gradients) {
  HWY_DYNAMIC_DISPATCH(fm_backward_simd)
  (fields, embedded, sums, logit_gradients, embedded_gradients, row_gradients);
}

}  // namespace shoal::kernels
#endif
