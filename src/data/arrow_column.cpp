#include "data/arrow_column.h"

#include <cstdlib>

#include "data/lists.h"

namespace shoal {

bool ArrowColumn::is_list(const arrow::Schema& type) {
  const std::string_view format = type.format;
  return format == "+l" || format == "+L" || format == "+vl" || format == "+vL" || format.starts_with("+w:");
}

bool ArrowColumn::is_supported(const arrow::Schema& type, int revision) {
  const arrow::Schema* inner = &type;
  for (; is_list(*inner); inner = inner->children[0]) {
    // The items of neighbouring views need not lie together.
    if (inner != &type && inner->format[1] == 'v') return false;
  }
  return ArrowValues::is_supported(*inner, revision);
}

ArrowColumn::ArrowColumn(const arrow::Schema& batch_type, const arrow::Array& batch, std::span<const std::size_t> path,
                         int revision) {
  const arrow::Schema* type = &batch_type;
  const arrow::Array* array = &batch;
  for (const std::size_t child : path) {
    offset_ += static_cast<std::size_t>(array->offset);
    if (array->null_count != 0) structs_.emplace_back(array, offset_);
    type = type->children[child];
    array = array->children[child];
  }
  for (; is_list(*type); type = type->children[0], array = array->children[0]) {
    const char kind = std::string_view(type->format) == "+vL" ? 'V' : type->format[1];
    levels_.push_back({array, kind, kind == 'w' ? std::strtoul(type->format + 3, nullptr, 10) : 0});
  }
  values_.emplace(*type, *array, revision);
}

Range ArrowColumn::items_of(const Level& level, Range lists) {
  const std::size_t first = static_cast<std::size_t>(level.array->offset) + lists.begin;
  if (level.kind == 'w') return {first * level.size, (first + lists.size()) * level.size};
  const auto entry = [&](int buffer, std::size_t position) -> std::size_t {
    const void* entries = level.array->buffers[buffer];
    return level.kind == 'l' || level.kind == 'v' ? arrow::load<std::uint32_t>(entries, position)
                                                  : arrow::load<std::uint64_t>(entries, position);
  };
  const std::size_t start = entry(1, first);
  return {start, level.kind == 'v' || level.kind == 'V' ? start + entry(2, first) : entry(1, first + lists.size())};
}

std::optional<Range> ArrowColumn::find(std::size_t row) const {
  for (const auto& [array, first] : structs_) {
    if (is_null_at(*array, first + row)) return std::nullopt;
  }
  Range items{offset_ + row, offset_ + row + 1};
  if (has_lists() && is_null_at(*levels_[0].array, static_cast<std::size_t>(levels_[0].array->offset) + items.begin))
    return std::nullopt;
  for (const Level& level : levels_) {
    if (items.size() > 0) items = items_of(level, items);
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
