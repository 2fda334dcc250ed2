#include "kernels/interaction.h"

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interaction.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void gather_simd(FieldSlots fields, const float* table_rows, Matrix embedded, float* wide) {
  const std::size_t dim = fields.dim;
  const std::size_t width = fields.width;
  for (std::size_t r = 0; r < embedded.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    float* out = embedded.row(r);
    for_each_vector(embedded.columns > 0 ? dim : 0, [&](auto tag, std::size_t at) HWY_ATTR {
      for (std::size_t f = 0; f < fields.count; ++f)
        hn::StoreU(hn::LoadU(tag, table_rows + slots[f] * width + at), tag, out + f * dim + at);
    });
    if (wide == nullptr) continue;
    float sum = 0;
    for (std::size_t f = 0; f < fields.count; ++f) sum += table_rows[slots[f] * width + dim];
    wide[r] = sum;
  }
}

void scatter_simd(FieldSlots fields, ConstMatrix embedded_gradients, const float* wide_gradients,
                  float* row_gradients) {
  const std::size_t dim = fields.dim;
  const std::size_t width = fields.width;
  for (std::size_t r = 0; r < embedded_gradients.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    const float* from_above = embedded_gradients.row(r);
    for_each_vector(embedded_gradients.columns > 0 ? dim : 0, [&](auto tag, std::size_t at) HWY_ATTR {
      for (std::size_t f = 0; f < fields.count; ++f)
        add_to(tag, hn::LoadU(tag, from_above + f * dim + at), row_gradients + slots[f] * width + at);
    });
    if (wide_gradients == nullptr) continue;
    const float wide_gradient = wide_gradients[r];
    for (std::size_t f = 0; f < fields.count; ++f) row_gradients[slots[f] * width + dim] += wide_gradient;
  }
}

void pair_dots_simd(ConstMatrix vectors, std::size_t dim, Matrix dots) {
  // With the vectors as columns, one instruction serves many pairs. What it writes beyond them is overwritten next.
  const hn::ScalableTag<float> tag;
  const std::size_t count = vectors.columns / dim;
  const std::size_t stride = count + hn::Lanes(tag);
  std::vector<float> columns(dim * stride);
  std::vector<float> padded(dots.columns + hn::Lanes(tag));
  for (std::size_t r = 0; r < vectors.rows; ++r) {
    const float* row = vectors.row(r);
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t d = 0; d < dim; ++d) columns[d * stride + i] = row[i * dim + d];
    }
    for (std::size_t i = 1, first = 0; i < count; first += i++) {
      for (std::size_t j = 0; j < i; j += hn::Lanes(tag)) {
        auto sums = hn::Zero(tag);
        for (std::size_t d = 0; d < dim; ++d)
          sums = hn::MulAdd(hn::Set(tag, row[i * dim + d]), hn::LoadU(tag, &columns[d * stride + j]), sums);
        hn::StoreU(sums, tag, &padded[first + j]);
      }
    }
    std::copy_n(padded.data(), dots.columns, dots.row(r));
  }
}

void pair_dots_backward_simd(ConstMatrix vectors, std::size_t dim, ConstMatrix dot_gradients, Matrix vector_gradients) {
  const std::size_t count = vectors.columns / dim;
  for (std::size_t r = 0; r < vectors.rows; ++r) {
    for_each_vector(dim, [&](auto tag, std::size_t at) HWY_ATTR {
      const float* values = vectors.row(r) + at;
      const float* factor = dot_gradients.row(r);
      float* out = vector_gradients.row(r) + at;
      for (std::size_t i = 1; i < count; ++i) {
        const auto own = hn::LoadU(tag, values + i * dim);
        auto sum = hn::Zero(tag);
        for (std::size_t j = 0; j < i; ++j) {
          const auto scale = hn::Set(tag, *factor++);
          sum = hn::MulAdd(scale, hn::LoadU(tag, values + j * dim), sum);
          hn::StoreU(hn::MulAdd(scale, own, hn::LoadU(tag, out + j * dim)), tag, out + j * dim);
        }
        add_to(tag, sum, out + i * dim);
      }
    });
  }
}

void fm_forward_simd(FieldSlots fields, const float* table_rows, Matrix embedded, Matrix sums, FmTerms<float> terms) {
  const std::size_t dim = fields.dim;
  const std::size_t width = fields.width;
  for (std::size_t r = 0; r < embedded.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    float* out = embedded.row(r);
    float pair_sum = 0;
    for_each_vector(dim, [&](auto tag, std::size_t at) HWY_ATTR {
      auto sum = hn::Zero(tag);
      auto pairs = hn::Zero(tag);
      for (std::size_t f = 0; f < fields.count; ++f) {
        const auto factors = hn::LoadU(tag, table_rows + slots[f] * width + at);
        hn::StoreU(factors, tag, out + f * dim + at);
        // Each field is multiplied by the sum of all before it. The usual difference of squares would cancel digits.
        pairs = hn::MulAdd(factors, sum, pairs);
        sum = hn::Add(sum, factors);
      }
      hn::StoreU(sum, tag, sums.row(r) + at);
      pair_sum += sum_of(tag, pairs);
    });
    float wide = 0;
    for (std::size_t f = 0; f < fields.count; ++f) wide += table_rows[slots[f] * width + dim];
    terms.pairs[r] = pair_sum;
    terms.wide[r] = wide;
  }
}

void fm_backward_simd(FieldSlots fields, ConstMatrix embedded, ConstMatrix sums, FmTerms<const float> term_gradients,
                      ConstMatrix embedded_gradients, float* row_gradients) {
  const std::size_t dim = fields.dim;
  const std::size_t width = fields.width;
  for (std::size_t r = 0; r < embedded.rows; ++r) {
    const std::uint32_t* slots = fields.slots + r * fields.count;
    const float* factors = embedded.row(r);
    const float* from_above = embedded_gradients.row(r);
    const float pair_gradient = term_gradients.pairs[r];
    const float wide_gradient = term_gradients.wide[r];
    for_each_vector(dim, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto sum = hn::LoadU(tag, sums.row(r) + at);
      const auto scale = hn::Set(tag, pair_gradient);
      for (std::size_t f = 0; f < fields.count; ++f) {
        const auto others = hn::Sub(sum, hn::LoadU(tag, factors + f * dim + at));
        add_to(tag, hn::MulAdd(others, scale, hn::LoadU(tag, from_above + f * dim + at)),
               row_gradients + slots[f] * width + at);
      }
    });
    for (std::size_t f = 0; f < fields.count; ++f) row_gradients[slots[f] * width + dim] += wide_gradient;
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(gather_simd);
HWY_EXPORT(scatter_simd);
HWY_EXPORT(pair_dots_simd);
HWY_EXPORT(pair_dots_backward_simd);
HWY_EXPORT(fm_forward_simd);
HWY_EXPORT(fm_backward_simd);

void gather(const FieldSlots& fields, const float* table_rows, Matrix embedded, float* wide) {
  HWY_DYNAMIC_DISPATCH(gather_simd)(fields, table_rows, embedded, wide);
}

void scatter(const FieldSlots& fields, ConstMatrix embedded_gradients, const float* wide_gradients,
             float* row_gradients) {
  HWY_DYNAMIC_DISPATCH(scatter_simd)(fields, embedded_gradients, wide_gradients, row_gradients);
}

void pair_dots(ConstMatrix vectors, std::size_t dim, Matrix dots) {
  HWY_DYNAMIC_DISPATCH(pair_dots_simd)(vectors, dim, dots);
}

void pair_dots_backward(ConstMatrix vectors, std::size_t dim, ConstMatrix dot_gradients, Matrix vector_gradients) {
  HWY_DYNAMIC_DISPATCH(pair_dots_backward_simd)(vectors, dim, dot_gradients, vector_gradients);
}

void fm_forward(const FieldSlots& fields, const float* table_rows, Matrix embedded, Matrix sums, FmTerms<float> terms) {
  HWY_DYNAMIC_DISPATCH(fm_forward_simd)(fields, table_rows, embedded, sums, terms);
}

void fm_backward(const FieldSlots& fields, ConstMatrix embedded, ConstMatrix sums, FmTerms<const float> term_gradients,
                 ConstMatrix embedded_gradients, float* row_gradients) {
  HWY_DYNAMIC_DISPATCH(fm_backward_simd)
  (fields, embedded, sums, term_gradients, embedded_gradients, row_gradients);
}

}  // namespace shoal::kernels
#endif
