#include "kernels/matmul.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "support/amx_emulator.h"
#include "support/helpers.h"
#include "support/simd.h"

namespace shoal::kernels {
namespace {

/// The rows, the summed dimension and the columns of a product.
using ProductShape = std::array<std::size_t, 3>;

/// They end inside each kind of block, strip, line and panel, and on their edges.
constexpr std::array<ProductShape, 9> kProductShapes{{{1, 1, 1},
                                                      {1, 7, 3},
                                                      {5, 1, 9},
                                                      {6, 4, 1},
                                                      {37, 50, 29},
                                                      {32, 64, 48},
                                                      {33, 129, 81},
                                                      {41, 31, 273},
                                                      {34, 66, 256}}};
const CpuFamily kAlwaysSkipping{.most_fp32_density = 1, .most_bf16_density = 1, .most_dedup_work = 1};

Cpu cpu_of(const CpuFamily& family, bool has_amx = false) {
  Cpu cpu = this_cpu();
  cpu.family = family;
  cpu.identity.has_amx = has_amx;
  return cpu;
}

float nearest_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7FFFU + (bits >> 16U & 1U)) & 0xFFFF0000U);
}

/// A matrix of random values, with NaN in the gaps between its rows, so that a kernel that reads past a row is seen.
struct RandomMatrix {
  RandomMatrix(std::size_t rows, std::size_t columns, std::uint64_t seed, bool is_transposed = false) {
    if (is_transposed) std::swap(rows, columns);
    values = random_floats(rows * (columns + 1), seed);
    for (std::size_t i = columns; i < values.size(); i += columns + 1) values[i] = NAN;
    matrix = {values.data(), rows, columns, columns + 1};
    operand = {matrix, is_transposed};
  }

  float& at(std::size_t i, std::size_t j) const { return operand.is_transposed ? matrix.row(j)[i] : matrix.row(i)[j]; }

  /// Returns the values of a row, or of a column, as a product at that precision rounds them.
  std::vector<float> rounded(Precision precision, bool is_row, std::size_t index) const {
    std::vector<float> line(is_row ? operand.columns() : operand.rows());
    float largest = 1e-30F;
    for (std::size_t k = 0; k < line.size(); ++k)
      largest = std::max(largest, std::abs(line[k] = is_row ? at(index, k) : at(k, index)));
    const float unit = largest / (is_row ? 255.0F : 127.0F);
    for (float& value : line) {
      if (precision == Precision::kBf16) value = nearest_bf16(value);
      if (precision == Precision::kInt8) value = unit * std::nearbyint(is_row ? value * (1 / unit) : value / unit);
    }
    return line;
  }

  std::vector<float> values;
  Matrix matrix;
  Operand operand;
};

/// Multiplies the output of a ReLU in one of the three forms of a layer, or with `adds` and a ReLU in a fourth.
void expect_product(Matmul& matmul, Precision precision, ProductShape shape, unsigned form) {
  const auto [rows, inner, columns] = shape;
  RandomMatrix a(rows, inner, 1, form == 2);
  for (float& value : a.values) value = value < 0 ? 0 : value;
  const RandomMatrix b(inner, columns, 2, form == 0);
  const RandomMatrix out(rows, columns, 3);
  const RandomMatrix want(rows, columns, 3);
  const std::vector<float> bias = random_floats(columns, 4);
  const Result result{out.matrix, form >= 2, form % 3 == 0 ? bias.data() : nullptr};
  std::vector<std::vector<float>> right(columns);
  for (std::size_t j = 0; j < columns; ++j) right[j] = b.rounded(precision, false, j);
  for (std::size_t i = 0; i < rows; ++i) {
    const std::vector<float> left = a.rounded(precision, true, i);
    for (std::size_t j = 0; j < columns; ++j) {
      float& sum = want.at(i, j);
      sum = std::inner_product(left.begin(), left.end(), right[j].begin(), result.adds ? sum : 0);
      if (result.relu_bias != nullptr) sum = std::max(sum + bias[j], 0.0F);
    }
  }
  NonzeroMask nonzeros;
  nonzeros.find(a.matrix);
  RightOperand weights;
  weights.assign(b.operand);
  matmul.multiply({a.operand, &nonzeros, {}, true}, weights, result);
  EXPECT_THAT(out.values, Pointwise(testing::NanSensitiveFloatNear(3e-5F), want.values))
      << "form " << form << ", " << rows << " by " << inner << " by " << columns;
}

void expect_products(Precision precision, const Cpu& cpu) {
  Matmul matmul(precision, cpu);
  for (const ProductShape shape : kProductShapes) {
    for (unsigned form = 0; form < 4; ++form) {
      if (form != 2 || precision != Precision::kInt8) expect_product(matmul, precision, shape, form);
    }
  }
}

TEST(Matmul, TheDenseKernelAgreesWithAPlainLoop) { expect_products(Precision::kFp32, cpu_of({})); }

TEST_P(Simd, TheBlockedProductAgreesWithAPlainLoop) {
  BlockedMatmul blocked;
  for (const auto [rows, inner, columns] : kProductShapes) {
    for (unsigned form = 0; form < 4; ++form) {
      const bool adds = form % 2 == 1;
      const RandomMatrix a(rows, inner, 1, form >= 2);
      const RandomMatrix b(inner, columns, 2);
      const RandomMatrix out(rows, columns, 3);
      const RandomMatrix want(rows, columns, 3);
      for (std::size_t at = 0; at < rows * columns; ++at) {
        float& sum = want.at(at / columns, at % columns);
        if (!adds) sum = 0;
        for (std::size_t k = 0; k < inner; ++k) sum += a.at(at / columns, k) * b.at(k, at % columns);
      }
      blocked.multiply(a.operand, b.matrix, adds, out.matrix);
      EXPECT_THAT(out.values, Pointwise(testing::NanSensitiveFloatNear(3e-5F), want.values))
          << "form " << form << ", " << rows << " by " << inner << " by " << columns;
    }
  }
}

TEST(Matmul, SkippingZerosAgreesWithAPlainLoop) { expect_products(Precision::kFp32, cpu_of(kAlwaysSkipping)); }

TEST(Matmul, Bf16AgreesWithAPlainLoopOverRoundedValues) {
  if (!this_cpu().identity.has_bf16) GTEST_SKIP() << "this CPU has no bf16 instructions";
  expect_products(Precision::kBf16, cpu_of({}));
  if (!this_cpu().identity.has_vbmi2) return;
  for (const std::size_t panel_bytes : {28 << 10, 36 << 10})
    expect_products(Precision::kBf16, cpu_of({.most_bf16_density = 1, .panel_bytes = panel_bytes}));
}

TEST(Matmul, Int8AgreesWithAPlainLoopOverRoundedValues) {
  if (!this_cpu().identity.has_int8) GTEST_SKIP() << "this CPU has no int8 instructions";
  expect_products(Precision::kInt8, cpu_of({}));
}

#ifdef __x86_64__
TEST(Matmul, AmxAgreesWithAPlainLoopOverRoundedValues) {
  if (!this_cpu().identity.has_bf16) GTEST_SKIP() << "this CPU has no bf16 instructions";
  const AmxEmulator emulator;
  for (const Precision precision : {Precision::kBf16, Precision::kInt8}) expect_products(precision, cpu_of({}, true));
  EXPECT_EQ(AmxEmulator::products() == 0, this_cpu().identity.has_amx);
}
#endif

TEST(Matmul, EveryKernelPassesNanOnThroughARelu) {
  const CpuIdentity& identity = this_cpu().identity;
  for (const Precision precision : {Precision::kFp32, identity.has_bf16 ? Precision::kBf16 : Precision::kFp32,
                                    identity.has_int8 ? Precision::kInt8 : Precision::kFp32}) {
    for (const CpuFamily& family : {CpuFamily(), identity.has_vbmi2 ? kAlwaysSkipping : CpuFamily()}) {
      const RandomMatrix a(40, 20, 1);
      const RandomMatrix out(40, 16, 3);
      a.at(0, 0) = 0;
      a.at(3, 1) = -NAN;
      NonzeroMask nonzeros;
      nonzeros.find(a.matrix);
      Matmul(precision, cpu_of(family))
          .multiply({a.operand, &nonzeros, {}, true}, RandomMatrix(20, 16, 2).matrix,
                    {out.matrix, false, a.values.data()});
      for (std::size_t row = 0; row < 40; ++row) EXPECT_EQ(std::isnan(out.at(row, 7)), row == 3) << row;
    }
  }
}

TEST(Matmul, Int8LeavesAnOperandThatMayBeNegativeToAWiderType) {
  if (!this_cpu().identity.has_int8) GTEST_SKIP() << "this CPU has no int8 instructions";
  const RandomMatrix a(9, 20, 1);
  const RandomMatrix b(20, 16, 2);
  const RandomMatrix got(9, 16, 3);
  const RandomMatrix want(9, 16, 3);
  Matmul(Precision::kInt8).multiply({a.operand}, b.matrix, {got.matrix});
  Matmul(this_cpu().family.is_bf16_faster ? Precision::kBf16 : Precision::kFp32)
      .multiply({a.operand}, b.matrix, {want.matrix});
  EXPECT_THAT(got.values, Pointwise(testing::NanSensitiveFloatEq(), want.values));
}

TEST(Matmul, RepeatedEmbeddingsDoNotChangeTheProduct) {
  constexpr std::size_t kRows = 71;
  // Three fields of 8 have two ids each, and other columns follow.
  const RandomMatrix a(kRows, 45, 1);
  std::vector<std::uint32_t> slots(kRows * 3);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slots[i] = i / 3 % 2;
    if (i >= 6) std::copy_n(&a.at(slots[i], i % 3 * 8), 8, &a.at(i / 3, i % 3 * 8));
  }
  for (const std::size_t columns : {7, 32, 37}) {
    const RandomMatrix b(45, columns, 2);
    const RandomMatrix got(kRows, columns, 3);
    const RandomMatrix want(kRows, columns, 3);
    Matmul matmul(Precision::kFp32, cpu_of(kAlwaysSkipping));
    matmul.multiply({a.operand, nullptr, {slots.data(), 3, 8}}, b.matrix, {got.matrix});
    matmul.multiply({a.operand}, b.matrix, {want.matrix});
    EXPECT_THAT(got.values, Pointwise(testing::NanSensitiveFloatNear(1e-5F), want.values));
  }
}

TEST(Matmul, ARightOperandKeepsItsCopiesUntilItIsAssignedAgain) {
  for (const Precision precision :
       {Precision::kFp32, this_cpu().identity.has_bf16 ? Precision::kBf16 : Precision::kFp32}) {
    const std::vector<float> ones(4, 1);
    std::vector<float> values(2, 2);
    std::vector<float> out(2);
    Matmul matmul(precision);
    RightOperand weights;
    const auto product = [&] {
      matmul.multiply({{{ones.data(), 2, 2, 2}}}, weights, {{out.data(), 2, 1, 1}});
      return out[1];
    };
    weights.assign({{values.data(), 1, 2, 2}, true});
    EXPECT_EQ(product(), 4);
    values[0] = 5;
    EXPECT_EQ(product(), 4);
    weights.assign(weights.values());
    EXPECT_EQ(product(), 7);
  }
}

}  // namespace
}  // namespace shoal::kernels
