#include "kernels/batched_matmul.h"

#include "kernels/small_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/batched_matmul.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/overlapping-inl.h"
#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Calls `use(a, b, out)` with the first values of the matrices of each product.
template <typename Use>
HWY_INLINE void for_each_product(const ProductBatch& batch, const Use& use) {
  const auto [groups, m, inner, n] = batch.shape;
  for (std::size_t row = 0; row < batch.out.rows; ++row) {
    for (std::size_t group = 0; group < groups; ++group)
      use(batch.a.row(row) + group * m * inner, batch.b.row(row) + group * inner * n,
          batch.out.row(row) + group * m * n);
  }
}

/// Returns the product of the matrices that start at these values, of which b does not lie transposed.
HWY_INLINE SmallProduct product_in(const ProductBatch& batch, const float* a, const float* b, float* out) {
  const auto [groups, m, inner, n] = batch.shape;
  return {a,
          batch.is_a_transposed ? 1 : inner,
          batch.is_a_transposed ? m : 1,
          {b, inner, n, n},
          batch.adds,
          {out, m, n, n}};
}

/// Computes whole groups of `kRows` rows from `row` on, and returns the first row that is left.
template <std::size_t kRows, typename Tag>
HWY_INLINE std::size_t multiply_rows(Tag tag, const SmallProduct& product, std::size_t row) {
  const std::size_t lanes = hn::Lanes(tag);
  for (; row + kRows <= product.out.rows; row += kRows) {
    for (std::size_t column = 0, width = 0; column < product.out.columns; column += width) {
      // Only the two vectors of one block may overlap, so each block leaves nothing or at least a whole vector.
      const std::size_t left = product.out.columns - column;
      width = left <= 2 * lanes ? left : left < 3 * lanes ? lanes : 2 * lanes;
      width == lanes ? multiply_block<kRows, 1>(tag, product, row, column, 0)
                     : multiply_block<kRows, 2>(tag, product, row, column, width - lanes);
    }
  }
  return row;
}

/// Computes a single row. It keeps four sums, because each addition to one would wait for the one before.
template <typename Tag>
HWY_INLINE void multiply_one_row(Tag tag, const SmallProduct& product, std::size_t row) {
  const float* a = product.a + row * product.row_step;
  write_run(tag, product.out.columns, product.adds, product.out.row(row), [&](std::size_t at) HWY_ATTR {
    std::size_t k = 0;
    const auto add_next = [&](auto& sum) HWY_ATTR {
      sum = hn::MulAdd(hn::Set(tag, a[k * product.column_step]), hn::LoadU(tag, product.b.row(k) + at), sum);
      ++k;
    };
    auto first = hn::Zero(tag);
    if (product.b.rows >= 8) {
      auto second = first;
      auto third = first;
      auto fourth = first;
      while (k + 4 <= product.b.rows) add_next(first), add_next(second), add_next(third), add_next(fourth);
      first = hn::Add(hn::Add(first, second), hn::Add(third, fourth));
    }
    while (k < product.b.rows) add_next(first);
    return first;
  });
}

/// Computes each row of a result as a weighted sum of the rows of b, in blocks of rows. A b that lies transposed is
/// copied to `scratch`.
HWY_FLATTEN void multiply_batch_by_blocks_simd(const ProductBatch batch, float* scratch) {
  const BatchedMatmul::Shape shape = batch.shape;
  with_widest_tag(shape.n, [&](auto tag) HWY_ATTR {
    for_each_product(batch, [&](const float* a, const float* b, float* out) HWY_ATTR {
      if (batch.is_b_transposed)
        transpose({b, shape.n, shape.inner, shape.inner}, {scratch, shape.inner, shape.n, shape.n});
      const SmallProduct product = product_in(batch, a, batch.is_b_transposed ? scratch : b, out);
      for (std::size_t row = multiply_rows<4>(tag, product, multiply_rows<6>(tag, product, 0)); row < shape.m; ++row)
        multiply_one_row(tag, product, row);
    });
  });
}

/// Does the same for results of a few rows, whose b does not lie transposed, with less work to start each product.
HWY_FLATTEN void multiply_batch_row_by_row_simd(const ProductBatch batch) {
  with_widest_tag(batch.shape.n, [&](auto tag) HWY_ATTR {
    if (batch.shape.m == 1 && batch.shape.inner == 1) {
      // A number times a vector is common, and so little work that even loops of one turn would show.
      return for_each_product(batch, [&](const float* a, const float* b, float* out) HWY_ATTR {
        const auto factor = hn::Set(tag, *a);
        write_run(tag, batch.shape.n, batch.adds, out,
                  [&](std::size_t at) HWY_ATTR { return hn::Mul(factor, hn::LoadU(tag, b + at)); });
      });
    }
    for_each_product(batch, [&](const float* a, const float* b, float* out) HWY_ATTR {
      for (std::size_t row = 0; row < batch.shape.m; ++row) multiply_one_row(tag, product_in(batch, a, b, out), row);
    });
  });
}

/// Computes each value of a result as a dot product, for which b lies transposed and a does not.
HWY_FLATTEN void multiply_batch_by_dots_simd(const ProductBatch batch) {
  const BatchedMatmul::Shape shape = batch.shape;
  with_widest_tag(shape.inner, [&](auto tag) HWY_ATTR {
    for_each_product(batch, [&](const float* a, const float* b, float* out) HWY_ATTR {
      for (std::size_t i = 0; i < shape.m; ++i) {
        for (std::size_t j = 0; j < shape.n; ++j, ++out) {
          const float dot = dot_of_runs(tag, shape.inner, a + i * shape.inner, b + j * shape.inner);
          *out = batch.adds ? *out + dot : dot;
        }
      }
    });
  });
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(multiply_batch_by_blocks_simd);
HWY_EXPORT(multiply_batch_row_by_row_simd);
HWY_EXPORT(multiply_batch_by_dots_simd);

namespace {

/// Chooses the kernel whose vectors the shape fills best.
void multiply_batch(ProductBatch batch, Buffer<float>& scratch) {
  auto& [groups, m, inner, n] = batch.shape;
  if (n == 1) {
    // A column lies in memory as a row does, so the transposed product gives the same values.
    std::swap(batch.a, batch.b);
    std::swap(m, n);
    batch.is_b_transposed = n == 1 || !batch.is_a_transposed;
    batch.is_a_transposed = false;
  }
  if (inner == 1) batch.is_b_transposed = false;
  // Fewer rows would neither fill a block of registers nor repay the copy of b.
  constexpr std::size_t kLeastRows = 4;
  if (batch.is_b_transposed && m < kLeastRows) return HWY_DYNAMIC_DISPATCH(multiply_batch_by_dots_simd)(batch);
  if (m < kLeastRows) return HWY_DYNAMIC_DISPATCH(multiply_batch_row_by_row_simd)(batch);
  if (batch.is_b_transposed) scratch.resize(inner * n);
  HWY_DYNAMIC_DISPATCH(multiply_batch_by_blocks_simd)(batch, scratch.data());
}

}  // namespace

void BatchedMatmul::forward(ConstMatrix a, ConstMatrix b, Matrix out) {
  multiply_batch({.shape = shape_, .a = a, .b = b, .out = out}, scratch_);
}

void BatchedMatmul::left_backward(ConstMatrix gradient, ConstMatrix b, bool adds, Matrix out) {
  const auto [groups, m, inner, n] = shape_;
  multiply_batch(
      {.shape = {groups, m, n, inner}, .a = gradient, .b = b, .out = out, .is_b_transposed = true, .adds = adds},
      scratch_);
}

void BatchedMatmul::right_backward(ConstMatrix a, ConstMatrix gradient, bool adds, Matrix out) {
  const auto [groups, m, inner, n] = shape_;
  multiply_batch(
      {.shape = {groups, inner, m, n}, .a = a, .b = gradient, .out = out, .is_a_transposed = true, .adds = adds},
      scratch_);
}

}  // namespace shoal::kernels
#endif
