#include "kernels/sampled_softmax.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/small_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sampled_softmax.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/wide_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Returns 2 to the power of x, which is at most 0, with a relative error below 3e-6. Below 2^-60 it returns that.
HWY_INLINE hn::Vec<WideTag> power_of_two(hn::Vec<WideTag> x) {
  constexpr WideTag kTag;
  // Adding this rounds to a whole number, which the lowest bits then hold.
  const auto rounder = hn::Set(kTag, 0x1.8p23F);
  x = hn::Max(x, hn::Set(kTag, -60));
  const auto shifted = hn::Add(x, rounder);
  const auto rest = hn::Sub(x, hn::Sub(shifted, rounder));
  // This is the Taylor series, with its sixth term folded into the earlier ones by Chebyshev's economization.
  auto sum = hn::Set(kTag, 1.3333558e-3F);
  for (const float term : {9.6758923e-3F, 5.5504109e-2F, 0.24022109F, 0.69314718F, 1.0F})
    sum = hn::MulAdd(sum, rest, hn::Set(kTag, term));
  const hn::RebindToSigned<WideTag> integers;
  return hn::BitCast(kTag, hn::Add(hn::BitCast(integers, sum), hn::ShiftLeft<23>(hn::BitCast(integers, shifted))));
}

/// Turns one row's logits, which are to the base 2, into `total` times their gradients. Returns the row's loss.
float softmax_of_row_simd(const Candidates& candidates, std::uint32_t place, float* logits, float& total) {
  constexpr WideTag kTag;
  const hn::RebindToUnsigned<WideTag> words;
  const std::size_t size = candidates.vectors().rows;
  const float own = logits[place];
  const auto item = hn::Set(words, candidates.items()[place]);
  auto greatest = hn::Set(kTag, own);
  for (std::size_t at = 0; at < size; at += hn::Lanes(kTag)) {
    const auto is_hit = hn::RebindMask(kTag, hn::Eq(hn::LoadU(words, candidates.items() + at), item));
    const auto logit = hn::Add(hn::LoadU(kTag, logits + at), hn::LoadU(kTag, candidates.offsets() + at));
    const auto masked = hn::IfThenElse(is_hit, hn::Set(kTag, -INFINITY), logit);
    greatest = hn::Max(greatest, masked);
    hn::StoreU(masked, kTag, logits + at);
  }
  greatest = hn::MaxOfLanes(kTag, greatest);
  auto sums = hn::Zero(kTag);
  for (std::size_t at = 0; at < size; at += hn::Lanes(kTag)) {
    const auto share = power_of_two(hn::Sub(hn::LoadU(kTag, logits + at), greatest));
    sums = hn::Add(sums, share);
    hn::StoreU(share, kTag, logits + at);
  }
  const float others = sum_of(kTag, sums);
  const float lowered = own - hn::GetLane(greatest);
  total = others + std::exp2(lowered);
  logits[place] = -others;
  return (std::log2(total) - lowered) * std::numbers::ln2_v<float>;
}

void multiply_wide_simd(ConstMatrix a, bool is_transposed, ConstMatrix b, bool adds, Matrix out) {
  multiply_wide({a.data, is_transposed ? 1 : a.stride, is_transposed ? a.stride : 1, b, adds, out});
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(softmax_of_row_simd);
HWY_EXPORT(multiply_wide_simd);

void Candidates::resize(std::size_t count, std::size_t dim) {
  constexpr std::size_t kMultiple = 16;
  count_ = count;
  dim_ = dim;
  padded_dim_ = divide_up(dim, kMultiple) * kMultiple;
  items_.resize(divide_up(count, kMultiple) * kMultiple);
  offsets_.resize(items_.size());
  vectors_.resize(items_.size() * padded_dim_);
  std::fill(items_.begin() + count, items_.end(), 0);
  std::fill(offsets_.begin() + count, offsets_.end(), -INFINITY);
  std::fill(vectors_.begin() + count * padded_dim_, vectors_.end(), 0.0F);
}

void Candidates::set(std::size_t place, std::uint32_t item, float offset, const float* vector) {
  items_[place] = item;
  offsets_[place] = offset * std::numbers::log2e_v<float>;
  std::fill_n(std::copy_n(vector, dim_, &vectors_[place * padded_dim_]), padded_dim_ - dim_, 0.0F);
}

void Candidates::finish() { transpose(vectors().left(dim_), transposed_.resize(dim_, items_.size())); }

double SampledSoftmax::run(const Queries& queries, const Candidates& candidates, float temperature, float factor,
                           Matrix gradients) {
  constexpr std::size_t kTileRows = 48;
  constexpr std::size_t kBlock = 128;
  const auto multiply = HWY_DYNAMIC_DISPATCH(multiply_wide_simd);
  const ConstMatrix vectors = candidates.vectors();
  const std::size_t dim = queries.vectors.columns;
  sums_.resize(vectors.rows * vectors.columns);
  of_candidates_ = {sums_.data(), vectors.rows, vectors.columns, vectors.columns};
  if (queries.vectors.rows == 0) std::ranges::fill(sums_, 0.0F);
  double loss = 0;
  for (std::size_t first = 0; first < queries.vectors.rows; first += kTileRows) {
    const std::size_t rows = std::min(kTileRows, queries.vectors.rows - first);
    const Matrix scaled = scaled_.resize(rows, vectors.columns);
    const auto scale_row = [&](std::size_t row, float by) {
      const float* own = queries.vectors.row(first + row);
      std::fill_n(std::transform(own, own + dim, scaled.row(row), [by](float value) { return value * by; }),
                  scaled.columns - dim, 0.0F);
    };
    for (std::size_t row = 0; row < rows; ++row) scale_row(row, std::numbers::log2e_v<float> / temperature);
    const Matrix logits = logits_.resize(rows, vectors.rows);
    multiply(scaled, false, candidates.transposed(), false, logits);

    // A row's factor is applied to its vectors, which are far shorter than its logits.
    std::array<float, kTileRows> factors{};
    for (std::size_t row = 0; row < rows; ++row) {
      const float weight = queries.weights != nullptr ? queries.weights[first + row] : 1;
      float total = 0;
      loss += weight * HWY_DYNAMIC_DISPATCH(softmax_of_row_simd)(candidates, queries.places[first + row],
                                                                 logits.row(row), total);
      factors[row] = factor * weight / (total * temperature);
      scale_row(row, factors[row]);
    }
    const Matrix means = means_.resize(rows, vectors.columns);
    for (std::size_t at = 0; at < vectors.rows; at += kBlock) {
      const std::size_t count = std::min(kBlock, vectors.rows - at);
      multiply(logits.right(at), false, {vectors.row(at), count, vectors.columns, vectors.stride}, at > 0, means);
    }
    multiply(logits, true, scaled, first > 0, of_candidates_);
    for (std::size_t row = 0; row < rows; ++row) {
      std::transform(means.row(row), means.row(row) + dim, gradients.row(first + row),
                     [by = factors[row]](float value) { return value * by; });
    }
  }
  return loss;
}

}  // namespace shoal::kernels
#endif
