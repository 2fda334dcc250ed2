#include "data/padding.h"

#include <algorithm>
#include <utility>

namespace shoal {

std::size_t padded_width(std::span<const Field> fields) {
  std::size_t width = 0;
  for (const Field& field : fields) width += field.slots;
  return width;
}

std::size_t padded_bytes(const RowShape& shape, const Schema& schema) {
  // The slots of a column without a cap may be those of one long list, which must not make all blocks small.
  constexpr std::size_t kMostWithoutCap = 256;
  std::size_t bytes = shape.bytes();
  for (const Column& column : schema.columns) {
    if (column.role != Role::kMulti) continue;
    bytes += ((column.is_capped ? column.slots : std::min(column.slots, kMostWithoutCap)) - 1) * sizeof(std::uint64_t);
  }
  return bytes;
}

void pad_keys(const Rows& rows, std::span<const Field> fields, std::uint64_t* matrix) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Field& field : fields) {
      const std::span<const std::uint64_t> keys = field.keys_in(rows, row);
      const std::size_t count = std::min(keys.size(), field.slots);
      matrix = std::fill_n(std::ranges::copy(keys.last(count), matrix).out, field.slots - count, kPadding);
    }
  }
}

Rows without_padding(Rows padded, const Schema& schema) {
  const Buffer<std::uint64_t> matrix = std::move(padded.keys);
  Rows rows = std::move(padded);
  rows.key_width = schema.shape().key_width;
  rows.list_width = schema.shape().list_width;
  rows.resize(rows.size());
  const std::vector<Field> fields = schema.fields();
  const std::uint64_t* next = matrix.data();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Field& field : fields) {
      const std::uint64_t* first = std::exchange(next, next + field.slots);
      if (field.is_list()) {
        rows.set_list(row, field.index, {first, std::find(first + 1, next, kPadding)});
      } else {
        field.keys_in(rows, row)[0] = *first;
      }
    }
  }
  return rows;
}

}  // namespace shoal
