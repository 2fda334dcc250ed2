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
  const std::uint32_t* numbers = work.numbers.data() + first;
  const float* products = work.products.data();
  for (std::size_t f = 0; f < fields; ++f, numbers += out.rows) {
    ((sums = hn::Add(sums, hn::Load(tag, products + (numbers[kAt / kVectors] * kVectors + kAt % kVectors) * lanes))),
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
  constexpr std::size_t kRows = 6;
  work.weights.resize(b.rows * out.columns);
  work.products.resize(work.starts.back() * out.columns);
  for (std::size_t i = 0; i < b.rows; ++i)
    std::copy_n(b.row(work.order[i]), kVectors * hn::Lanes(Strip()), &work.weights[i * out.columns]);
  multiply_all<kVectors>(work, std::make_index_sequence<DedupMatmul::kAtOnce * kVectors>());
  const std::size_t done = add_up_all<kVectors>(work, 0, out, std::make_index_sequence<kRows * kVectors>());
  add_up_all<kVectors>(work, done, out, std::make_index_sequence<kVectors>());
}

void multiply_dedup_simd(DedupMatmul::Work& work, ConstMatrix b, Matrix out) {
  const std::size_t lanes = hn::Lanes(Strip());
  for (std::size_t first = 0; first < out.columns; first += 2 * lanes) {
    const std::size_t width = std::min(2 * lanes, out.columns - first);
    (width > lanes ? multiply_strip<2> : multiply_strip<1>)(work, b.slice(first, width), out.slice(first, width));
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_dedup_simd);

std::uint32_t DedupMatmul::number_vectors(const std::uint32_t* slots, std::size_t rows, std::size_t stride) {
  const std::uint32_t before = numbered_;
  const std::uint32_t shift = work_.starts.back() - before - 1;
  std::uint32_t* numbers = work_.numbers.data() + (work_.starts.size() - 1) * rows;
  std::uint32_t* first_rows = rows_.data();
  std::uint32_t* latest = latest_.data();
  std::uint32_t count = 0;
  for (std::uint32_t r = 0; r < rows; ++r, slots += stride) {
    // Arithmetic takes the place of a branch that would often be mispredicted.
    const std::uint32_t last = latest[*slots];
    const std::uint32_t is_new = last <= before ? 1 : 0;
    first_rows[count] = r;
    count += is_new;
    numbers[r] = (latest[*slots] = std::max(last, is_new * (before + count))) + shift;
  }
  numbered_ += count;
  return count;
}

void DedupMatmul::copy_others(ConstMatrix a, std::size_t embedded_columns) {
  const std::size_t dim = work_.dim;
  const std::size_t width = a.columns - work_.order.size();
  for (const std::size_t field : plain_fields_) {
    for (std::size_t i = 0; i < dim; ++i) work_.order.push_back(field * dim + i);
  }
  for (std::size_t i = embedded_columns; i < a.columns; ++i) work_.order.push_back(i);
  other_values_.resize(a.rows * width);
  for (std::size_t r = 0; r < a.rows; ++r) {
    float* to = other_values_.data() + r * width;
    for (const std::size_t field : plain_fields_) copy_short(a.row(r) + field * dim, dim, std::exchange(to, to + dim));
    copy_short(a.row(r) + embedded_columns, a.columns - embedded_columns, to);
  }
  work_.others = {other_values_.data(), a.rows, width, width};
}

double DedupMatmul::find(ConstMatrix a, const EmbeddingSlots& embedded) {
  // Storing a vector's product, and adding it to a row, cost as much as so many multiply-adds.
  constexpr std::size_t kStoreCost = 3;
  constexpr std::size_t kAddCost = 2;
  const auto [slots, fields, dim] = embedded;
  std::uint32_t most = 0;
  for (std::size_t i = 0; i < a.rows * fields; ++i) most = std::max(most, slots[i]);
  latest_.resize(most + 1);
  std::fill(latest_.begin(), latest_.end(), 0);
  numbered_ = 0;
  rows_.resize(a.rows + kAtOnce);
  plain_fields_.clear();
  work_.dim = dim;
  work_.numbers.resize(a.rows * fields);
  work_.starts.assign(1, 0);
  work_.order.clear();
  std::size_t cost = 0;
  for (std::size_t f = 0; f < fields; ++f) {
    std::uint32_t count = number_vectors(slots + f, a.rows, fields);
    const std::size_t own_cost = count * (dim + kStoreCost) + a.rows * kAddCost;
    if (own_cost >= a.rows * dim) {
      plain_fields_.push_back(f);
      continue;
    }
    cost += own_cost;
    while (count % kAtOnce != 0) rows_[count++] = 0;
    const std::uint32_t start = work_.starts.back();
    work_.starts.push_back(start + count);
    work_.vectors.resize((start + count) * dim);
    for (std::size_t i = 0; i < count; ++i)
      copy_short(a.row(rows_[i]) + f * dim, dim, &work_.vectors[(start + i) * dim]);
    for (std::size_t i = 0; i < dim; ++i) work_.order.push_back(f * dim + i);
  }
  copy_others(a, fields * dim);
  return static_cast<double>(cost + other_values_.size()) / static_cast<double>(a.rows * a.columns);
}

void DedupMatmul::multiply(ConstMatrix b, Matrix out) { HWY_DYNAMIC_DISPATCH(multiply_dedup_simd)(work_, b, out); }

}  // namespace shoal::kernels
#endif
