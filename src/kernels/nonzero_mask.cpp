#include "kernels/nonzero_mask.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/range.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nonzero_mask.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

std::size_t find_nonzeros_simd(ConstMatrix matrix, std::uint64_t* words) {
  constexpr std::size_t kBlock = NonzeroMask::kBlock;
  std::size_t count = 0;
  for (std::size_t r = 0; r < matrix.rows; ++r) {
    for (std::size_t first = 0; first < matrix.columns; first += kBlock) {
      const float* values = matrix.row(r) + first;
      std::uint64_t word = 0;
      for_each_vector(std::min(kBlock, matrix.columns - first), [&](auto tag, std::size_t at) HWY_ATTR {
        std::uint64_t bits = 0;
        const hn::RebindToUnsigned<decltype(tag)> integers;
        const auto is_zero = hn::Eq(hn::BitCast(integers, hn::LoadU(tag, values + at)), hn::Zero(integers));
        hn::StoreMaskBits(integers, hn::Not(is_zero), reinterpret_cast<std::uint8_t*>(&bits));
        word |= bits << at;
      });
      words[first / kBlock * matrix.rows + r] = word;
      count += static_cast<std::size_t>(std::popcount(word));
    }
  }
  return count;
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {
namespace {

/// Swaps the off-diagonal halves of the square, then those of its quarters, and so on.
void transpose_bits(std::array<std::uint64_t, NonzeroMask::kBlock>& words) {
  std::uint64_t lower = UINT32_MAX;
#pragma GCC unroll 6
  for (std::size_t half = 32; half > 0; half /= 2, lower ^= lower << half) {
    for (std::size_t first = 0; first < words.size(); first += 2 * half) {
      for (std::size_t i = first; i < first + half; ++i) {
        const std::uint64_t difference = ((words[i] >> half) ^ words[i + half]) & lower;
        words[i] ^= difference << half;
        words[i + half] ^= difference;
      }
    }
  }
}

}  // namespace

HWY_EXPORT(find_nonzeros_simd);

void NonzeroMask::reshape(std::size_t rows, std::size_t columns) {
  rows_ = rows;
  columns_ = columns;
  words_.resize(divide_up(columns, kBlock) * rows);
}

void NonzeroMask::find(ConstMatrix matrix) {
  reshape(matrix.rows, matrix.columns);
  count_ = HWY_DYNAMIC_DISPATCH(find_nonzeros_simd)(matrix, words_.data());
}

void NonzeroMask::transpose(const NonzeroMask& other) {
  reshape(other.columns_, other.rows_);
  count_ = other.count_;
  for (std::size_t row = 0; row < rows_; row += kBlock) {
    for (std::size_t column = 0; column < columns_; column += kBlock) {
      std::array<std::uint64_t, kBlock> square{};
      std::copy_n(other.block(row / kBlock) + column, std::min(kBlock, columns_ - column), square.data());
      transpose_bits(square);
      std::copy_n(square.data(), std::min(kBlock, rows_ - row), words_.data() + column / kBlock * rows_ + row);
    }
  }
}

}  // namespace shoal::kernels
#endif
