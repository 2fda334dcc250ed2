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
  return shape.bytes() + (padded_width(schema.fields()) - shape.key_width - shape.list_width) * sizeof(std::uint64_t);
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
