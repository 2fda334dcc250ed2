#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

// Spark stores a vector as a struct. A dense one has all its numbers in `values`. A sparse one also has a `size`, and
// the `indices` of its values, and is 0 elsewhere.

namespace shoal {

/// Returns whether these are the names of such a struct's fields, in any order. JSON leaves out those that a dense
/// vector lacks.
bool are_spark_fields(std::span<const std::string_view> names);

/// Throws a `CellError` unless a sparse vector is whole, and no longer than a table may be wide.
void check_sparse_vector(std::string_view column, double size, std::span<const double> indices, std::size_t values);

/// Checks the text of a sparse vector's fields, and returns the list of all its numbers, in brackets.
std::string sparse_vector_as_list(std::string_view column, std::string_view size, std::string_view indices,
                                  std::string_view values);

/// Expands a cell in which Spark has printed a sparse vector, such as "(4,[0,2],[0.5,7.0])", to a list that lies in
/// `scratch`. Any other cell is returned as it is.
std::string_view expand_sparse_vector(std::string_view column, std::string_view trimmed, std::string& scratch);

}  // namespace shoal
