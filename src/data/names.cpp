#include "data/names.h"

#include <charconv>

#include "base/text.h"

namespace shoal {

NameIndex::NameIndex(std::span<const std::string> names) : size_(names.size()) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    exact_.emplace(names[i], i);
    folded_.emplace(lower(names[i]), i);
  }
}

std::optional<std::size_t> NameIndex::find_exactly(const std::string& name) const {
  const auto found = exact_.find(name);
  return found == exact_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const std::optional<std::size_t> exact = find_exactly(name)) return exact;
  const auto found = folded_.find(lower(name));
  return found == folded_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::size_t> NameIndex::find_name_or_position(const std::string& name) const {
  if (const std::optional<std::size_t> named = find(name)) return named;
  std::size_t position = 0;
  const char* end = name.data() + name.size();
  const bool is_number = std::from_chars(name.data(), end, position).ptr == end;
  return is_number && position >= 1 && position <= size_ ? std::optional(position - 1) : std::nullopt;
}

std::optional<VectorElement> VectorElement::of(std::string_view column) {
  const std::size_t open = column.rfind('[');
  if (!column.ends_with(']') || open == 0 || open == std::string_view::npos) return std::nullopt;
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(&column[open + 1], &column.back(), index);
  if (error != std::errc() || end != &column.back() || index >= kMostColumns) return std::nullopt;
  return VectorElement{std::string(column.substr(0, open)), index};
}

std::string feature_of(const std::string& column) {
  const std::optional<VectorElement> element = VectorElement::of(column);
  return element ? element->vector : column;
}

std::string last_word(std::string_view name) {
  const auto is_upper = [](char c) { return lower(c) != c; };
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  std::size_t start = name.size();
  while (start > 0 && is_lower(name[start - 1])) --start;
  const bool all_capitals = start == name.size();
  while (start > 0 && is_upper(name[start - 1])) {
    --start;
    if (!all_capitals) break;
  }
  return lower(name.substr(start));
}

}  // namespace shoal
