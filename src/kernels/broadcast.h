#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// One kernel serves all plain operators: copies, sums and products, with broadcasting, gathering and scattering.

namespace shoal::kernels {

/// A matrix whose rows are taken in the order of `indices`, or in their own without any. A stride of 0 repeats one row.
template <typename T>
struct IndexedRows {
  T* row(std::size_t line) const { return matrix.row(indices != nullptr ? indices[line * step] : line); }

  MatrixView<T> matrix;
  const std::uint32_t* indices = nullptr;
  std::size_t step = 1;  ///< This is the distance from one index to the next.
};

/// Returns one value as a factor for any number of lines. It borrows the value.
inline IndexedRows<const float> constant(const float& value) { return {{&value, 1, 1, 0}}; }

/// Sets out = a * b for each of so many `lines`, or with `adds` out += a * b. If `b` has one column, it is broadcast.
/// If `out` has one, it gets the sum of the products.
void multiply_add(std::size_t lines, IndexedRows<const float> a, IndexedRows<const float> b, bool adds,
                  IndexedRows<float> out);

/// Sets out = a for each of so many `lines`, or with `adds` out += a. If `out` has one column, it gets the sum.
inline void copy_or_add(std::size_t lines, IndexedRows<const float> a, bool adds, IndexedRows<float> out) {
  multiply_add(lines, a, constant(1), adds, out);
}

}  // namespace shoal::kernels
