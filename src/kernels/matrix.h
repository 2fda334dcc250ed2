#pragma once

#include <cstddef>
#include <type_traits>

namespace shoal::kernels {

/// A view of a row-major matrix, whose memory belongs to someone else.
template <typename T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;  ///< The stride is the number of values from one row to the next.

  T* row(std::size_t index) const { return data + index * stride; }
  /// Returns the first `count` columns.
  MatrixView left(std::size_t count) const { return {data, rows, count, stride}; }
  /// Returns the columns from `first` on.
  MatrixView right(std::size_t first) const { return {data + first, rows, columns - first, stride}; }
  /// Returns `count` columns from `first` on.
  MatrixView slice(std::size_t first, std::size_t count) const { return {data + first, rows, count, stride}; }
  bool is_contiguous() const { return stride == columns; }
  /// Returns the matrix with each row cut into `groups` rows. With more than one group, it must be contiguous.
  MatrixView split_rows(std::size_t groups) const { return {data, rows * groups, columns / groups, stride / groups}; }

  // NOLINTNEXTLINE(google-explicit-constructor): as from T* to const T*
  operator MatrixView<const T>() const requires(!std::is_const_v<T>) { return {data, rows, columns, stride}; }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

/// Returns a matrix that has the same `columns` values in any row that is asked for.
template <typename T>
MatrixView<T> repeated_row(T* values, std::size_t columns) {
  return {values, 1, columns, 0};
}

}  // namespace shoal::kernels
