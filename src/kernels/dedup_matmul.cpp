#include "kernels/dedup_matmul.h"

#include <algorithm>
#include <utility>

#include "base/range.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dedup_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

// The products are made for a *strip* of two vectors' columns at a time, so that they stay in the second cache until
// the rows have added them up.

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

using Strip = hn::CappedTag<float, DedupMatmul::kColumnGrain>;

/// Sum `kAt` is for row `kAt / kVectors`, and that part of the strip which the remainder gives. It gets the product of
/// the row's `count` values with the strip's `weights`, and goes to `out`.
template <std::size_t kVectors, std::size_t... kAt, typename... Sums>
HWY_INLINE void multiply_some(const float* rows, std::size_t stride, std::size_t count, const float* weights,
                              float* out, std::size_t out_stride, std::index_sequence<kAt...> /*sums*/, Sums... sums) {
  const Strip tag;
  const std::size_t lanes = hn::Lanes(tag);
  for (std::size_t i = 0; i < count; ++i, weights += kVectors * lanes) {
    ((sums = hn::MulAdd(hn::Set(tag, rows[kAt / kVectors * stride + i]),
                        hn::Load(tag, weights + kAt % kVectors * lanes), sums)),
     ...);
  }
  (hn::StoreU(sums, tag, out + kAt / kVectors * out_stride + kAt % kVectors * lanes), ...);
}

/// Computes a strip for several rows from `first` on, which thus do not wait for each other. Each row adds up its
/// vectors' products and those of its other columns.
template <std::size_t kVectors, std::size_t... kAt, typename... Sums>
HWY_INLINE void add_up_some(const DedupMatmul::Work& work, std::size_t first, Matrix out,
                            std::index_sequence<kAt...> /*sums*/, Sums... sums) {
  const Strip tag;
  const std::size_t lanes = hn::Lanes(tag);
  const std::size_t fields = work.starts.size() - 1;
  const std::uint32_t* numbers = &work.numbers[first * fields];
  const float* products = work.products.data();
  for (std::size_t f = 0; f < fields; ++f) {
    ((sums = hn::Add(
          sums, hn::Load(tag, products + (numbers[kAt / kVectors * fields + f] * kVectors + kAt % kVectors) * lanes))),
     ...);
  }
  multiply_some<kVectors>(work.others.row(first), work.others.stride, work.others.columns,
                          work.weights.data() + fields * work.dim * kVectors * lanes, out.row(first), out.stride,
                          std::index_sequence<kAt...>(), sums...);
}

template <std::size_t kVectors, std::size_t... kAt>
HWY_INLINE void multiply_all(DedupMatmul::Work& work, std::index_sequence<kAt...> sums) {
  const std::size_t width = kVectors * hn::Lanes(Strip());
  for (std::size_t f = 0; f + 1 < work.starts.size(); ++f) {
    const float* weights = work.weights.data() + f * work.dim * width;
    for (std::size_t at = work.starts[f], end = work.starts[f + 1]; at < end; at += DedupMatmul::kAtOnce) {
      multiply_some<kVectors>(&work.vectors[at * work.dim], work.dim, work.dim, weights, &work.products[at * width],
                              width, sums, (static_cast<void>(kAt), hn::Zero(Strip()))...);
    }
  }
}

/// Adds up whole groups of rows from row `first` on, and returns the first row that is left.
template <std::size_t kVectors, std::size_t... kAt>
HWY_INLINE std::size_t add_up_all(const DedupMatmul::Work& work, std::size_t first, Matrix out,
                                  std::index_sequence<kAt...> sums) {
  constexpr std::size_t kRows = sizeof...(kAt) / kVectors;
  for (; first + kRows <= out.rows; first += kRows) {
    for (std::size_t r = first; r < first + kRows; ++r) prefetch(out.row(r), out.columns * sizeof(float));
    add_up_some<kVectors>(work, first, out, sums, (static_cast<void>(kAt), hn::Zero(Strip()))...);
  }
  return first;
}

template <std::size_t kVectors>
HWY_NOINLINE void multiply_strip(DedupMatmul::Work& work, ConstMatrix b, Matrix out) {
  constexpr std::size_t kRows = 4;
  work.weights.resize(b.columns * out.columns);
  work.products.resize(work.starts.back() * out.columns);
  copy_transposed(b, work.weights.data(), out.columns);
  multiply_all<kVectors>(work, std::make_index_sequence<DedupMatmul::kAtOnce * kVectors>());
  const std::size_t done = add_up_all<kVectors>(work, 0, out, std::make_index_sequence<kRows * kVectors>());
  add_up_all<kVectors>(work, done, out, std::make_index_sequence<kVectors>());
}

void multiply_dedup_simd(DedupMatmul::Work& work, ConstMatrix b, Matrix out) {
  const std::size_t lanes = hn::Lanes(Strip());
  for (std::size_t first = 0; first < out.columns; first += 2 * lanes) {
    const std::size_t width = std::min(2 * lanes, out.columns - first);
    (width > lanes ? multiply_strip<2> : multiply_strip<1>)(work, {b.row(first), width, b.columns, b.stride},
                                                            out.right(first).left(width));
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_dedup_simd);

double DedupMatmul::find(ConstMatrix a, const EmbeddingSlots& embedded) {
  const auto [slots, fields, dim] = embedded;
  std::uint32_t most = 0;
  for (std::size_t i = 0; i < a.rows * fields; ++i) most = std::max(most, slots[i]);
  latest_.resize(most + 1);
  std::fill(latest_.begin(), latest_.end(), 0);
  rows_.resize(a.rows + kAtOnce);
  work_.dim = dim;
  work_.numbers.resize(a.rows * fields);
  work_.starts.assign(1, 0);
  for (std::size_t f = 0; f < fields; ++f) {
    const std::uint32_t start = work_.starts.back();
    std::uint32_t count = 0;
    for (std::uint32_t r = 0; r < a.rows; ++r) {
      // Arithmetic takes the place of a branch that would often be mispredicted.
      std::uint32_t& latest = latest_[slots[r * fields + f]];
      const std::uint32_t is_new = latest <= start ? 1 : 0;
      rows_[count] = r;
      count += is_new;
      latest = std::max(latest, is_new * (start + count));
      work_.numbers[r * fields + f] = latest - 1;
    }
    while (count % kAtOnce != 0) rows_[count++] = 0;
    work_.starts.push_back(start + count);
    work_.vectors.resize((start + count) * dim);
    for (std::size_t i = 0; i < count; ++i)
      copy_short(a.row(rows_[i]) + f * dim, dim, &work_.vectors[(start + i) * dim]);
  }
  const ConstMatrix others = a.right(fields * dim);
  other_values_.resize(others.rows * others.columns);
  for (std::size_t r = 0; r < a.rows; ++r)
    copy_short(others.row(r), others.columns, other_values_.data() + r * others.columns);
  work_.others = {other_values_.data(), a.rows, others.columns, others.columns};
  // Adding a product to a row costs as much as two multiply-adds.
  return static_cast<double>(work_.vectors.size() + 2 * work_.numbers.size() + other_values_.size()) /
         static_cast<double>(a.rows * a.columns);
}

void DedupMatmul::multiply_transposed(ConstMatrix b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(multiply_dedup_simd)(work_, b, out);
}

}  // namespace shoal::kernels
#endif
