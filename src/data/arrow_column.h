#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "data/arrow_abi.h"

namespace shoal {

/// Reads the cells of one Arrow array in place: Booleans, integers, floats, text, nulls, or a dictionary of those.
class ArrowColumn {
 public:
  /// Where numbers are written out as text.
  using Scratch = std::array<char, 32>;

  static bool is_supported(const arrow::Schema& type);
  /// Whether the type itself says that its values are categories.
  static bool is_categorical(const arrow::Schema& type);

  /// `type` must be supported. Row 0 is the array's row `offset`.
  ArrowColumn(const arrow::Schema& type, const arrow::Array& array, std::int64_t offset);

  /// Unset if the cell is text or null.
  std::optional<double> number(std::size_t row) const;
  /// The cell as a CSV file would hold it. Null is empty, and a whole number has no fraction.
  std::string_view text(std::size_t row, Scratch& scratch) const;
  /// Whether the cell is a float too large to tell neighbouring integers apart.
  bool is_rounded(std::size_t row) const;

 private:
  /// The position in `values_`, or unset for null.
  std::optional<std::size_t> locate(std::size_t row) const;

  const arrow::Array* indices_ = nullptr;  ///< Null without a dictionary.
  char index_type_ = 0;
  const arrow::Array* values_;
  char type_;
  std::size_t offset_;
};

}  // namespace shoal
