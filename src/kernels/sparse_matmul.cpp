#include "kernels/sparse_matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/range.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

// A nonzero adds its multiple of a row of `b` to a row of `out`. That is one load for each multiply-add, which only the
// first cache can feed. So `b` is copied there piece by piece: a *panel* is 64 of its rows, and as many columns as the
// registers can sum.

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

using Wide = hn::CappedTag<float, kLeastSparseColumns>;
constexpr std::size_t kBlock = NonzeroMask::kBlock;
constexpr std::size_t kMostVectors = hn::MaxLanes(Wide()) == 16 ? 9 : 13;

/// The arguments for multiplying by one panel, which is a block of the second operand that fits the first cache.
struct Part {
  const float* a;
  std::size_t a_row_step;
  std::size_t a_column_step;
  const std::uint64_t* words;
  const float* panel;
  /// The last vector of `out` ends where `out` does, and so may overlap the one before. Both then get the same sums.
  Matrix out;
  bool adds;
};

template <std::size_t... kAt, typename... Sums>
HWY_INLINE void sum_row(const Part& part, std::size_t r, std::index_sequence<kAt...> /*vectors*/, Sums... sums) {
  const Wide tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto place = [&](std::size_t at) HWY_ATTR {
    return part.out.row(r) + (at + 1 < sizeof...(kAt) ? at * lanes : part.out.columns - lanes);
  };
  if (part.adds) ((sums = hn::LoadU(tag, place(kAt))), ...);
  const float* factors = part.a + r * part.a_row_step;
  for (std::uint64_t word = part.words[r]; word != 0; word &= word - 1) {
    const auto k = static_cast<std::size_t>(__builtin_ctzll(word));
    const auto factor = hn::Set(tag, factors[k * part.a_column_step]);
    const float* values = part.panel + k * sizeof...(kAt) * lanes;
    // This hides how the address was computed. With an index in it, a load and its multiply-add take two slots on
    // Intel's CPUs.
    asm("" : "+r"(values));
    ((sums = hn::MulAdd(factor, hn::Load(tag, values + kAt * lanes), sums)), ...);
  }
  (hn::StoreU(sums, tag, place(kAt)), ...);
}

template <std::size_t... kAt>
HWY_INLINE void sum_rows(const Part& part, std::index_sequence<kAt...> vectors) {
  constexpr std::size_t kAhead = 2;
  for (std::size_t r = 0; r < part.out.rows; ++r) {
    const float* next = part.out.row(r + kAhead);
    for (std::size_t at = 0; at < sizeof...(kAt) * hn::Lanes(Wide()); at += 16) __builtin_prefetch(next + at);
    if (part.a_column_step == 1) {
      for (std::size_t at = 0; at < kBlock; at += 16) __builtin_prefetch(part.a + (r + kAhead) * part.a_row_step + at);
    } else {
      for (std::size_t k = r % 16 * 4; k < r % 16 * 4 + 4; ++k)
        __builtin_prefetch(part.a + k * part.a_column_step + r + 16);
    }
    sum_row(part, r, vectors, (static_cast<void>(kAt), hn::Zero(Wide()))...);
  }
}

template <std::size_t kVectors = kMostVectors>
HWY_NOINLINE void run_part(Part part, std::size_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return run_part<kVectors - 1>(part, vectors);
  }
  sum_rows(part, std::make_index_sequence<kVectors>());
}

/// Copies `rows` and `columns` of `b` to `panel`.
HWY_INLINE void fill_panel(ConstMatrix b, Range rows, Range columns, std::size_t vectors, float* panel) {
  const Wide tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto column = [&](std::size_t at) { return std::min(columns.begin + at * lanes, columns.end - lanes); };
  for (std::size_t k = rows.begin; k < rows.end; ++k) {
    prefetch(b.row(k + 4) + columns.begin, columns.size() * sizeof(float));
    for (std::size_t at = 0; at < vectors; ++at, panel += lanes)
      hn::Store(hn::LoadU(tag, b.row(k) + column(at)), tag, panel);
  }
}

void multiply_sparse_simd(Operand a, const NonzeroMask& nonzeros, ConstMatrix b, bool adds, Matrix out,
                          std::size_t panel_bytes) {
  const std::size_t lanes = hn::Lanes(Wide());
  const std::size_t vectors = divide_up(out.columns, lanes);
  const std::size_t panels = divide_up(vectors, std::min(kMostVectors, panel_bytes / (kBlock * lanes * sizeof(float))));
  const std::size_t row_step = a.is_transposed ? 1 : a.stored.stride;
  const std::size_t column_step = a.is_transposed ? a.stored.stride : 1;
  alignas(kCacheLine) std::array<float, kBlock * kMostVectors * hn::MaxLanes(Wide())> panel;
  for (std::size_t index = 0; index < panels; ++index) {
    const Range own = share({0, vectors}, index, panels);
    const Range columns{own.begin * lanes, std::min(own.end * lanes, out.columns)};
    for (std::size_t first = 0; first < nonzeros.columns(); first += kBlock) {
      fill_panel(b, {first, std::min(first + kBlock, nonzeros.columns())}, columns, own.size(), panel.data());
      run_part({a.stored.data + first * column_step, row_step, column_step, nonzeros.block(first / kBlock),
                panel.data(), out.right(columns.begin).left(columns.size()), adds || first > 0},
               own.size());
    }
  }
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_sparse_simd);

void multiply_sparse(Operand a, const NonzeroMask& nonzeros, ConstMatrix b, bool adds, Matrix out,
                     std::size_t panel_bytes) {
  HWY_DYNAMIC_DISPATCH(multiply_sparse_simd)(a, nonzeros, b, adds, out, panel_bytes);
}

}  // namespace shoal::kernels
#endif
