#include "data/arrow_column.h"

#include <cstdlib>

#include "data/lists.h"

namespace shoal {

bool ArrowColumn::is_list(const arrow::Schema& type) {
  const std::string_view format = type.format;
  return format == "+l" || format == "+L" || format.starts_with("+w:");
}

bool ArrowColumn::is_supported(const arrow::Schema& type) {
  const arrow::Schema* inner = &type;
  while (is_list(*inner)) inner = inner->children[0];
  return ArrowValues::is_supported(*inner);
}

ArrowColumn::ArrowColumn(const arrow::Schema& batch_type, const arrow::Array& batch,
                         std::span<const std::size_t> path) {
  const arrow::Schema* type = &batch_type;
  const arrow::Array* array = &batch;
  for (const std::size_t child : path) {
    offset_ += static_cast<std::size_t>(array->offset);
    if (array->null_count != 0) structs_.emplace_back(array, offset_);
    type = type->children[child];
    array = array->children[child];
  }
  for (; is_list(*type); type = type->children[0], array = array->children[0]) {
    const char kind = type->format[1];
    levels_.push_back({array, kind, kind == 'w' ? std::strtoul(type->format + 3, nullptr, 10) : 0});
  }
  values_.emplace(*type, *array);
}

std::size_t ArrowColumn::start_of(const Level& level, std::size_t index) {
  const std::size_t position = static_cast<std::size_t>(level.array->offset) + index;
  if (level.kind == 'w') return position * level.size;
  const void* offsets = level.array->buffers[1];
  return level.kind == 'l' ? arrow::load<std::uint32_t>(offsets, position)
                           : arrow::load<std::uint64_t>(offsets, position);
}

std::optional<Range> ArrowColumn::find(std::size_t row) const {
  for (const auto& [array, first] : structs_) {
    if (is_null_at(*array, first + row)) return std::nullopt;
  }
  Range items{offset_ + row, offset_ + row + 1};
  if (has_lists() && is_null_at(*levels_[0].array, static_cast<std::size_t>(levels_[0].array->offset) + items.begin))
    return std::nullopt;
  for (const Level& level : levels_) {
    if (items.size() > 0) items = {start_of(level, items.begin), start_of(level, items.end)};
  }
  return items;
}

std::string_view ArrowColumn::text(std::size_t row, Scratch& scratch) const {
  const std::optional<Range> items = find(row);
  if (!items) return {};
  if (!has_lists()) return values_->text(items->begin, scratch);
  scratch.list.assign(1, '[');
  for (std::size_t item = items->begin; item < items->end; ++item)
    add_to_list(scratch.list, values_->text(item, scratch), !values_->number(item));
  return scratch.list += ']';
}

}  // namespace shoal
