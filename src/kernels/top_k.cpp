#include "kernels/top_k.h"

#include <algorithm>
#include <functional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/top_k.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/wide_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Returns whether any of a panel's scores is above the threshold.
HWY_INLINE bool exceeds(const float* scores, float threshold) {
  constexpr WideTag kTag;
  auto most = hn::LoadU(kTag, scores);
  for (std::size_t at = hn::Lanes(kTag); at < Panels::kVectors; at += hn::Lanes(kTag))
    most = hn::Max(most, hn::LoadU(kTag, scores + at));
  return !hn::AllFalse(kTag, hn::Gt(most, hn::Set(kTag, threshold)));
}

/// A panel stays in the first cache while all queries pass it, a few at a time.
void find_top_simd(ConstMatrix queries, const Panels& vectors, std::span<TopK> tops) {
  constexpr std::size_t kRows = 24;
  constexpr std::size_t kWidth = Panels::kVectors;
  alignas(kCacheLine) std::array<float, kRows * kWidth> scores;
  for (std::size_t first = 0; first < vectors.count; first += kWidth) {
    const ConstMatrix panel{vectors.data + first * vectors.dim, vectors.dim, kWidth, kWidth};
    const std::size_t count = std::min(kWidth, vectors.count - first);
    for (std::size_t row = 0; row < queries.rows; row += kRows) {
      const Matrix out{scores.data(), std::min(kRows, queries.rows - row), kWidth, kWidth};
      multiply_wide({queries.row(row), queries.stride, 1, panel, false, out});
      for (std::size_t i = 0; i < out.rows; ++i) {
        TopK& top = tops[row + i];
        if (!exceeds(out.row(i), top.threshold())) continue;
        for (std::size_t at = 0; at < count; ++at) {
          if (out.row(i)[at] > top.threshold()) top.offer({out.row(i)[at], static_cast<std::uint32_t>(first + at)});
        }
      }
    }
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(find_top_simd);

void Panels::set(std::size_t first, ConstMatrix vectors) const {
  for (std::size_t row = 0; row < vectors.rows; ++row) {
    const std::size_t place = (first + row) % kVectors;
    float* own = data + (first + row - place) * dim + place;
    for (std::size_t i = 0; i < dim; ++i) own[i * kVectors] = vectors.row(row)[i];
  }
}

void TopK::offer(Match match) {
  if (std::ranges::binary_search(excluded_, match.number)) return;
  if (heap_.size() == count_) {
    std::ranges::pop_heap(heap_, &Match::is_better_than);
    heap_.pop_back();
  }
  heap_.push_back(match);
  std::ranges::push_heap(heap_, &Match::is_better_than);
  if (heap_.size() == count_) threshold_ = heap_.front().score;
}

std::vector<Match> TopK::finish() {
  std::ranges::sort_heap(heap_, &Match::is_better_than);
  return std::move(heap_);
}

void find_top(ConstMatrix queries, const Panels& vectors, std::span<TopK> tops) {
  HWY_DYNAMIC_DISPATCH(find_top_simd)(queries, vectors, tops);
}

}  // namespace shoal::kernels
#endif
