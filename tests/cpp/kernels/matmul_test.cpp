#include "kernels/matmul.h"

#include "support/helpers.h"

namespace shoal::kernels {
namespace {

void expect_plain_products(Precision precision, float tolerance) {
  Matmul matmul(precision);
  for (const auto& [m, n, k] : {std::array<std::size_t, 3>{1, 1, 1}, {1, 7, 3}, {5, 1, 9}, {6, 4, 1}, {37, 50, 29}}) {
    // Element (i, j) is at 64 i + j in every matrix.
    const std::vector<float> a = random_floats(4096, 1);
    const std::vector<float> b = random_floats(4096, 2);
    std::array<std::vector<float>, 3> got = {a, a, a};
    std::array<std::vector<float>, 3> want = got;
    for (std::size_t i = 0; i < m; ++i) {
      for (std::size_t j = 0; j < n; ++j) {
        want[0][64 * i + j] = want[1][64 * i + j] = 0;
        for (std::size_t x = 0; x < k; ++x) {
          want[0][64 * i + j] += a[64 * i + x] * b[64 * x + j];
          want[1][64 * i + j] += a[64 * i + x] * b[64 * j + x];
          want[2][64 * i + j] += a[64 * x + i] * b[64 * x + j];
        }
      }
    }
    matmul.multiply({a.data(), m, k, 64}, {b.data(), k, n, 64}, {got[0].data(), m, n, 64});
    matmul.multiply_transposed({a.data(), m, k, 64}, {b.data(), n, k, 64}, {got[1].data(), m, n, 64});
    matmul.add_transposed_product({a.data(), k, m, 64}, {b.data(), k, n, 64}, {got[2].data(), m, n, 64});
    for (std::size_t form = 0; form < 3; ++form) {
      EXPECT_THAT(got[form], Pointwise(FloatNear(tolerance), want[form])) << "form " << form << ", " << m << " rows";
    }
  }
}

TEST(Matmul, Fp32AgreesWithAPlainLoop) { expect_plain_products(Precision::kFp32, 1e-5F); }

TEST(Matmul, Bf16AgreesWithAPlainLoop) {
  if (!has_bf16()) GTEST_SKIP() << "this CPU has no bf16 instructions";
  expect_plain_products(Precision::kBf16, 0.04F);
}

}  // namespace
}  // namespace shoal::kernels
