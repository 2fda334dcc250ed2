#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/arrow_abi.h"
#include "data/arrow_extensions.h"

namespace shoal {

/// Reads an Arrow array of plain values in place, or a dictionary of those. A `revision` is that of `Schema`.
class ArrowValues {
  /// The memory in which one value is written out as text.
 public:
  /// Where values are written out as text.
  struct Scratch {
    std::array<char, 48> digits;
    std::string words;
  };

  static bool is_supported(const arrow::Schema& type, int revision);
  /// Returns whether the type itself says that its values are not quantities.
  static bool is_categorical(const arrow::Schema& type, int revision);
  /// Returns whether the type is a duration, which is read as a number of seconds. The first revision read its count of
  /// ticks.
  static bool is_duration(const arrow::Schema& type, int revision);

  /// `type` must be supported.
  ArrowValues(const arrow::Schema& type, const arrow::Array& array, int revision);

  /// Returns a value as a number, or nothing if it is null or not a number.
  std::optional<double> number(std::size_t index) const;
  /// Returns a value as a CSV file would hold it. Null is empty, and a whole number has no fraction.
  std::string_view text(std::size_t index, Scratch& scratch) const;
  /// Returns whether a value is a float too large to tell neighbouring integers apart.
  bool is_rounded(std::size_t index) const;

 private:
  /// Returns a value's position in `values_`, or nothing for null.
  std::optional<std::size_t> locate(std::size_t index) const;
  template <typename T>
  std::string_view float_text(T value, Scratch& scratch) const;
  double seconds(std::size_t position) const;
  double decimal(std::size_t position) const;
  std::string_view decimal_text(std::size_t position, Scratch& scratch) const;
  std::string_view time_text(std::size_t position, std::string& words) const;

  const arrow::Array* indices_ = nullptr;  ///< This is null without a dictionary.
  char index_type_ = 0;
  const arrow::Array* values_;
  std::size_t offset_;
  std::string_view format_;
  char type_;
  std::size_t width_ = 0;  ///< A decimal, or a binary value of a fixed size, takes this many bytes.
  int scale_ = 0;
  PeriodUnit period_ = PeriodUnit::kDay;
  int revision_;
};

/// `position` counts from the start of the buffers.
bool is_null_at(const arrow::Array& array, std::size_t position);

}  // namespace shoal
