#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/arrow_column.h"

namespace shoal {

/// Reads a column of Spark's vectors, sparse or dense, in place. A damaged vector throws a `CellError`.
class ArrowVectors {
 public:
  /// Returns whether `type` is the struct in which Spark stores vectors.
  static bool describes(const arrow::Schema& type);

  /// `path` leads to a column of such a `type`. The `name` is for messages, and must outlive this object.
  ArrowVectors(const arrow::Schema& batch_type, const arrow::Array& batch, std::span<const std::size_t> path,
               const arrow::Schema& type, std::string_view name);

  /// Checks a row's vector and returns its length, or nothing for null.
  std::optional<std::size_t> size(std::size_t row) const;
  bool is_null(std::size_t row) const { return !kind_of(row); }
  /// Returns the index of an element in `values`, or nothing if the vector leaves it out as 0.
  std::optional<std::size_t> locate(std::size_t row, std::size_t element) const;
  const ArrowValues& values() const { return values_->values(); }
  /// Returns all elements of a row's vector, in brackets.
  std::string_view text(std::size_t row, ArrowColumn::Scratch& scratch) const;

 private:
  /// Returns Spark's field `type`, which is 0 for a sparse vector and 1 for a dense one.
  std::optional<double> kind_of(std::size_t row) const;

  std::string_view name_;
  std::optional<ArrowColumn> kinds_;
  std::optional<ArrowColumn> sizes_;  ///< A column of dense vectors may lack this and the next.
  std::optional<ArrowColumn> indices_;
  std::optional<ArrowColumn> values_;
};

}  // namespace shoal
