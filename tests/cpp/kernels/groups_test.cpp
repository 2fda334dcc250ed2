// The kernels that read a row as vectors, matrices or single columns, on each SIMD target, against plain loops.

#include <cmath>

#include "kernels/batch_norm.h"
#include "kernels/batched_matmul.h"
#include "kernels/column_copy.h"
#include "kernels/reductions.h"
#include "support/simd.h"

namespace shoal::kernels {
namespace {

/// A padded matrix of random values, with a copy in which a plain loop does what a kernel should. The two must
/// agree at the end of the scope.
struct CheckedMatrix {
  CheckedMatrix(std::size_t columns, std::uint64_t seed)
      : values(random_matrix(columns, seed)),
        wanted(values),
        got(padded(values, columns)),
        want(padded(wanted, columns)) {}
  CheckedMatrix(const CheckedMatrix&) = delete;
  CheckedMatrix& operator=(const CheckedMatrix&) = delete;
  ~CheckedMatrix() { EXPECT_THAT(values, Pointwise(FloatNear(2e-5), wanted)); }

  void want_all(float value) const {
    for (std::size_t r = 0; r < kRows; ++r) std::fill_n(want.row(r), want.columns, value);
  }

  Floats values;
  Floats wanted;
  Matrix got;
  Matrix want;
};

/// Calls `use(row, column, column of the result)` for each value of rows of that shape.
template <typename Use>
void for_each_grouped_value(VectorGroups shape, const Use& use) {
  const std::size_t group = shape.count * shape.size;
  for (std::size_t r = 0; r < kRows; ++r) {
    for (std::size_t c = 0; c < shape.groups * group; ++c) use(r, c, c / group * shape.size + c % shape.size);
  }
}

std::vector<VectorGroups> shapes_of_groups() {
  std::vector<VectorGroups> shapes;
  for (const std::size_t width : kWidths) shapes.insert(shapes.end(), {{3, width, 1}, {2, 5, width}});
  return shapes;
}

TEST_P(Simd, SumsOfVectorsAndTheirGradient) {
  for (const VectorGroups shape : shapes_of_groups()) {
    const CheckedMatrix x(shape.groups * shape.count * shape.size, 1);
    const CheckedMatrix x_gradient(x.got.columns, 2);
    const CheckedMatrix sums(shape.groups * shape.size, 3);
    const CheckedMatrix gradient(sums.got.columns, 4);
    sums.want_all(0);
    for_each_grouped_value(shape, [&](std::size_t r, std::size_t c, std::size_t to) {
      sums.want.row(r)[to] += x.want.row(r)[c];
      x_gradient.want.row(r)[c] = 2 * gradient.want.row(r)[to];
    });
    sum_vectors(shape, x.got, sums.got);
    for (const bool adds : {false, true}) sum_vectors_backward(shape, gradient.got, adds, x_gradient.got);
  }
}

TEST_P(Simd, TheFirstGreatestValueGetsTheGradient) {
  for (const VectorGroups shape : shapes_of_groups()) {
    CheckedMatrix x(shape.groups * shape.count * shape.size, 1);
    for (std::size_t i = 0; i < x.values.size(); ++i) x.values[i] = x.wanted[i] = std::round(4 * x.values[i]);
    const CheckedMatrix x_gradient(x.got.columns, 2);
    const CheckedMatrix greatest(shape.groups * shape.size, 3);
    const CheckedMatrix gradient(greatest.got.columns, 4);
    greatest.want_all(-INFINITY);
    for_each_grouped_value(shape, [&](std::size_t r, std::size_t c, std::size_t to) {
      greatest.want.row(r)[to] = std::max(greatest.want.row(r)[to], x.want.row(r)[c]);
    });
    Floats left = gradient.values;
    for_each_grouped_value(shape, [&](std::size_t r, std::size_t c, std::size_t to) {
      if (x.want.row(r)[c] == greatest.want.row(r)[to])
        x_gradient.want.row(r)[c] += std::exchange(padded(left, gradient.got.columns).row(r)[to], 0);
    });
    max_vectors(shape, x.got, greatest.got);
    max_vectors_backward(shape, x.got, greatest.got, gradient.got, x_gradient.got);
  }
}

TEST_P(Simd, TheGreatestOfValuesWithNanIsNan) {
  for (const VectorGroups shape : shapes_of_groups()) {
    const std::size_t width = shape.groups * shape.count * shape.size;
    Floats x = random_matrix(width, 1);
    Floats greatest = random_matrix(shape.groups * shape.size, 2);
    x[shape.count / 2 * shape.size] = NAN;
    max_vectors(shape, padded(x, width), padded(greatest, shape.groups * shape.size));
    EXPECT_TRUE(std::isnan(greatest[0]));
  }
}

TEST_P(Simd, SoftmaxAndItsGradient) {
  for (const std::size_t size : {1, 2, 3, 4, 7, 8, 16, 26, 50, 325}) {
    CheckedMatrix x(2 * size, 1);
    for (std::size_t i = 0; i < x.values.size(); ++i)
      x.values[i] = x.wanted[i] = i % 5 == 4 ? -1e9F : 200 + 3 * x.values[i];
    const CheckedMatrix shares(2 * size, 2);
    const CheckedMatrix gradient(2 * size, 3);
    const CheckedMatrix x_gradient(2 * size, 4);
    for (std::size_t vector = 0; vector < 2 * kRows; ++vector) {
      const auto own = [&](const CheckedMatrix& all) {
        return std::span(all.want.row(vector / 2) + vector % 2 * size, size);
      };
      double sum = 0;
      double mean = 0;
      for (std::size_t i = 0; i < size; ++i) sum += own(shares)[i] = std::exp(own(x)[i] - std::ranges::max(own(x)));
      for (std::size_t i = 0; i < size; ++i) mean += (own(shares)[i] /= static_cast<float>(sum)) * own(gradient)[i];
      for (std::size_t i = 0; i < size; ++i)
        own(x_gradient)[i] += own(shares)[i] * (own(gradient)[i] - static_cast<float>(mean));
    }
    softmax_vectors(size, x.got, shares.got);
    softmax_vectors_backward(size, shares.got, gradient.got, true, x_gradient.got);
  }
}

void expect_batched_products(BatchedMatmul::Shape shape, bool adds) {
  const auto [groups, m, inner, n] = shape;
  SCOPED_TRACE(testing::Message() << m << " by " << inner << " by " << n);
  const CheckedMatrix a(groups * m * inner, 1);
  const CheckedMatrix b(groups * inner * n, 2);
  const CheckedMatrix out(groups * m * n, 3);
  const CheckedMatrix gradient(out.got.columns, 4);
  const CheckedMatrix a_gradient(a.got.columns, 5);
  const CheckedMatrix b_gradient(b.got.columns, 6);
  out.want_all(0);
  if (!adds) a_gradient.want_all(0), b_gradient.want_all(0);
  for (std::size_t r = 0; r < kRows; ++r) {
    for (std::size_t term = 0; term < a.got.columns * n; ++term) {
      const std::size_t of_a = term / n;
      const std::size_t of_b = (of_a / (m * inner) * inner + of_a % inner) * n + term % n;
      const std::size_t of_out = of_a / inner * n + term % n;
      out.want.row(r)[of_out] += a.want.row(r)[of_a] * b.want.row(r)[of_b];
      a_gradient.want.row(r)[of_a] += gradient.want.row(r)[of_out] * b.want.row(r)[of_b];
      b_gradient.want.row(r)[of_b] += gradient.want.row(r)[of_out] * a.want.row(r)[of_a];
    }
  }
  BatchedMatmul matmul(shape);
  matmul.forward(a.got, b.got, out.got);
  matmul.left_backward(gradient.got, b.got, adds, a_gradient.got);
  matmul.right_backward(a.got, gradient.got, adds, b_gradient.got);
}

TEST_P(Simd, BatchedProductsAndTheirGradients) {
  constexpr std::array<std::size_t, 6> kExtents = {1, 3, 4, 11, 26, 53};
  bool adds = false;
  for (const std::size_t m : kExtents) {
    for (const std::size_t inner : kExtents) {
      for (const std::size_t n : kExtents) expect_batched_products({2, m, inner, n}, adds = !adds);
      adds = !adds;
    }
  }
}

TEST_P(Simd, CopiesOfColumnsAndTheirGradient) {
  std::vector<ColumnCopy::Move> moves;
  std::uint32_t to = 0;
  // These are repeats, runs and single columns. A column between any two of them is left as it is.
  for (const std::uint32_t step : {0, 1, 2}) {
    for (const std::size_t width : kWidths) {
      for (std::uint32_t i = 0; i < width; ++i) moves.push_back({static_cast<std::uint32_t>(width) + i * step, to++});
      ++to;
    }
  }
  const CheckedMatrix source(210, 1);
  const CheckedMatrix source_gradient(210, 2);
  const CheckedMatrix target(to, 3);
  const CheckedMatrix gradient(to, 4);
  for (std::size_t r = 0; r < kRows; ++r) {
    for (const ColumnCopy::Move move : moves) {
      target.want.row(r)[move.to] = source.want.row(r)[move.from];
      source_gradient.want.row(r)[move.from] += gradient.want.row(r)[move.to];
    }
  }
  const ColumnCopy copy(moves);
  copy.forward(source.got, target.got);
  copy.backward(gradient.got, source_gradient.got);
}

TEST_P(Simd, ThePassesOfBatchNormalization) {
  for (const std::size_t width : kWidths) {
    const CheckedMatrix x(width, 1);
    const CheckedMatrix out(width, 2);
    const CheckedMatrix gradient(width, 3);
    const CheckedMatrix x_gradient(width, 4);
    const CheckedMatrix units(width, 5);
    const ColumnLines lines{units.got.row(0), units.got.row(1), units.got.row(2)};
    const float* factors = units.got.row(3);
    std::vector<double> sums(2 * width, 1);
    std::vector<double> wanted_sums = sums;
    for_each_grouped_value({1, 1, width}, [&](std::size_t r, std::size_t c, std::size_t /*to*/) {
      const float line = (x.want.row(r)[c] - lines.means[c]) * lines.slopes[c] + lines.offsets[c];
      out.want.row(r)[c] = std::max(line, 0.0F);
      x_gradient.want.row(r)[c] += (gradient.want.row(r)[c] - line) * factors[c];
      wanted_sums[c] += gradient.want.row(r)[c];
      wanted_sums[width + c] += double{gradient.want.row(r)[c]} * x.want.row(r)[c];
    });
    add_column_sums(gradient.got, x.got, sums.data(), sums.data() + width);
    normalize_columns(x.got, lines, true, out.got);
    normalize_columns_backward(x.got, lines, factors, gradient.got, true, x_gradient.got);
    EXPECT_EQ(sums, wanted_sums);
  }
}

}  // namespace
}  // namespace shoal::kernels
