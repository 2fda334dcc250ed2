#include "kernels/matmul.h"

#include <hwy/targets.h>

#include "support/helpers.h"

namespace shoal::kernels {
namespace {

void expect_plain_products(Precision precision, float tolerance) {
  Matmul matmul(precision);
  for (const auto& [m, n, k] : {std::array<std::size_t, 3>{1, 1, 1}, {1, 7, 3}, {5, 1, 9}, {6, 4, 1}, {37, 50, 29}}) {
    // Element (i, j) is at 64 i + j in every matrix.
    const std::vector<float> a = random_floats(4096, 1);
    const std::vector<float> b = random_floats(4096, 2);
    std::array<std::vector<float>, 4> got = {a, a, a, a};
    std::array<std::vector<float>, 4> want = got;
    for (std::size_t i = 0; i < m; ++i) {
      for (std::size_t j = 0; j < n; ++j) {
        want[0][64 * i + j] = want[1][64 * i + j] = 0;
        for (std::size_t x = 0; x < k; ++x) {
          want[0][64 * i + j] += a[64 * i + x] * b[64 * x + j];
          want[1][64 * i + j] += a[64 * i + x] * b[64 * j + x];
          want[2][64 * i + j] += a[64 * x + i] * b[64 * x + j];
          want[3][64 * i + j] += a[64 * i + x] * b[64 * x + j];
        }
      }
    }
    matmul.multiply({a.data(), m, k, 64}, {b.data(), k, n, 64}, false, {got[0].data(), m, n, 64});
    matmul.multiply_transposed({a.data(), m, k, 64}, {b.data(), n, k, 64}, {got[1].data(), m, n, 64});
    matmul.transposed_product({a.data(), k, m, 64}, {b.data(), k, n, 64}, true, {got[2].data(), m, n, 64});
    matmul.multiply({a.data(), m, k, 64}, {b.data(), k, n, 64}, true, {got[3].data(), m, n, 64});
    for (std::size_t form = 0; form < got.size(); ++form) {
      EXPECT_THAT(got[form], Pointwise(FloatNear(tolerance), want[form])) << "form " << form << ", " << m << " rows";
    }
  }
}

TEST(Matmul, Fp32AgreesWithAPlainLoop) { expect_plain_products(Precision::kFp32, 1e-5F); }

void expect_no_change_from_what_is_told(Precision precision) {
  constexpr std::size_t kRows = 71;
  constexpr std::size_t kStride = 64;
  // Three fields of 8 with two ids each, then other columns. Half of the values are zeros.
  std::vector<float> a = random_floats(kRows * kStride, 1);
  for (float& value : a) value = std::max(value, 0.0F);
  std::vector<std::uint32_t> slots(kRows * 3);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slots[i] = i / 3 % 2;
    if (i >= 6) std::copy_n(&a[slots[i] * kStride + i % 3 * 8], 8, &a[i / 3 * kStride + i % 3 * 8]);
  }
  const std::vector<float> b = random_floats(kRows * kStride, 2);
  Matmul matmul(precision);
  for (const auto& [inner, outer] : {std::array<std::size_t, 2>{24, 32}, {45, 37}, {45, 7}}) {
    const ConstMatrix left{a.data(), kRows, inner, kStride};
    const auto right = [&](std::size_t rows, std::size_t columns) {
      return ConstMatrix{b.data(), rows, columns, kStride};
    };
    const auto expect_same = [&](std::size_t rows, std::size_t columns, const auto& told, const auto& multiply) {
      std::vector<float> got = b;
      std::vector<float> want = b;
      multiply(Matrix{got.data(), rows, columns, kStride}, told);
      multiply(Matrix{want.data(), rows, columns, kStride}, nullptr);
      EXPECT_THAT(got, Pointwise(FloatNear(1e-4), want));
    };
    NonzeroMask nonzeros;
    nonzeros.find(left);
    const auto forward = [&, n = outer](Matrix out, auto told) {
      matmul.multiply_transposed(left, right(n, left.columns), out, told);
    };
    if (precision == Precision::kFp32) expect_same(kRows, outer, EmbeddingSlots{slots.data(), 3, 8}, forward);
    expect_same(kRows, outer, &nonzeros, forward);
    expect_same(kRows, outer, &nonzeros, [&](Matrix out, auto told) {
      matmul.multiply(left, right(left.columns, out.columns), left.columns == 24, out, told);
    });
    expect_same(inner, outer, &nonzeros, [&](Matrix out, auto told) {
      matmul.transposed_product(left, right(kRows, out.columns), left.columns == 24, out, told);
    });
  }
}

TEST(Matmul, WhatItIsToldOfAFactorDoesNotChangeTheProduct) { expect_no_change_from_what_is_told(Precision::kFp32); }

TEST(Matmul, SkippingRoundsToBf16AsOneDnnDoes) {
  if (!has_bf16()) GTEST_SKIP() << "this CPU has no bf16 instructions";
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    expect_no_change_from_what_is_told(Precision::kBf16);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Matmul, Bf16AgreesWithAPlainLoop) {
  if (!has_bf16()) GTEST_SKIP() << "this CPU has no bf16 instructions";
  expect_plain_products(Precision::kBf16, 0.04F);
}

}  // namespace
}  // namespace shoal::kernels
