#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/cells.h"
#include "data/schema.h"
#include "shoal/context.h"
#include "shoal/error.h"

namespace shoal {

/// A cell that cannot be read. The source that catches it adds the place.
class CellError : public InputError {
 public:
  using InputError::InputError;
};

/// Turns the cells of one thread's blocks into labels, floats and keys. Dense and sparse columns are each
/// numbered from 0 in the schema's order.
class Encoder {
 public:
  explicit Encoder(const Schema& schema);

  float label(std::string_view cell);

  float dense(std::size_t column, std::string_view cell) {
    cell = trim(cell);
    if (missing_.contains(cell)) return kMissing;
    const std::optional<double> value = parse_number(cell);
    if (!value) throw_not_a_number(column, cell);
    return dense(column, *value);
  }

  float dense(std::size_t column, double value) {
    if (!(value > kLargest || value < -kLargest)) return static_cast<float>(value);
    ++overflows_[column];
    return kMissing;
  }

  std::uint64_t key(std::size_t column, std::string_view cell) const {
    cell = trim(cell);
    return missing_.contains(cell) ? keys_[column].missing() : keys_[column].of(canonical_id(cell));
  }

  static constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();

 private:
  static constexpr double kLargest = std::numeric_limits<float>::max();

  friend class Audit;
  [[noreturn]] void throw_not_a_number(std::size_t column, std::string_view cell) const;

  MissingValues missing_;
  bool binary_labels_;
  std::string label_name_;
  std::vector<std::string> dense_names_;
  std::vector<ColumnKeys> keys_;

  // Since the last `Audit::collect`.
  std::vector<std::uint64_t> overflows_;
  std::size_t labels_ = 0;
  std::optional<std::size_t> first_zero_;
  std::optional<std::size_t> first_minus_one_;
};

/// The checks that span all blocks of a source.
class Audit {
 public:
  explicit Audit(const Schema& schema);

  /// Takes over what `encoder` saw in its last block. Call it in source order. `place` names a row of the block.
  void collect(Encoder& encoder, const std::function<std::string(std::size_t)>& place);
  /// Warns of what was read as missing though it was not.
  void finish(std::string_view origin, const Context& context) const;

 private:
  std::vector<std::string> dense_names_;
  std::vector<std::uint64_t> overflows_;
  bool has_zero_ = false;
  bool has_minus_one_ = false;
};

}  // namespace shoal
