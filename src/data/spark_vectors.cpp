#include "data/spark_vectors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "data/encoder.h"
#include "data/names.h"

namespace shoal {

bool are_spark_fields(std::span<const std::string_view> names) {
  const auto has = [&](std::string_view name) { return std::ranges::find(names, name) != names.end(); };
  return has("type") && has("values") && (names.size() == 2 || (names.size() == 4 && has("size") && has("indices")));
}

void check_sparse_vector(std::string_view column, double size, std::span<const double> indices, std::size_t values) {
  if (size > static_cast<double>(kMostColumns)) {
    throw CellError(
        format_message("column {} is a Spark vector of {} numbers, but a table has at most {}. Leave it out "
                       "with {--ignore}, and give the ids that it was made from.",
                       in_quotes(column), size, counted(kMostColumns, "column")));
  }
  const auto is_inside = [&](double index) { return index >= 0 && index < size && index == std::floor(index); };
  if (size >= 0 && size == std::floor(size) && indices.size() == values && std::ranges::all_of(indices, is_inside) &&
      std::ranges::adjacent_find(indices, std::greater_equal()) == indices.end())
    return;
  throw CellError(fmt::format(
      "column {} holds a damaged Spark vector. A sparse one needs a size, and for each value a rising index below it.",
      in_quotes(column)));
}

std::string sparse_vector_as_list(std::string_view column, std::string_view size, std::string_view indices,
                                  std::string_view values) {
  ListScanner lists;
  std::vector<double> places;
  for (const std::string_view index : lists.split(indices, ',')) places.push_back(parse_number(index).value_or(-1));
  const std::vector<std::string_view>& items = lists.split(values, ',');
  const double count = parse_number(size).value_or(-1);
  check_sparse_vector(column, count, places, items.size());
  std::string list = "[";
  for (std::size_t element = 0, next = 0; element < static_cast<std::size_t>(count); ++element) {
    const bool is_stored = next < places.size() && static_cast<std::size_t>(places[next]) == element;
    add_to_list(list, is_stored ? items[next++] : "0", false);
  }
  return list += ']';
}

std::string_view expand_sparse_vector(std::string_view column, std::string_view trimmed, std::string& scratch) {
  if (!trimmed.starts_with('(') || !trimmed.ends_with("])")) return trimmed;
  const std::size_t indices = trimmed.find('[');
  const std::size_t values = trimmed.rfind('[');
  const std::size_t comma = trimmed.find(',');
  if (indices == values || comma > indices) return trimmed;
  const auto list_at = [&](std::size_t start) { return trimmed.substr(start, trimmed.find(']', start) + 1 - start); };
  return scratch = sparse_vector_as_list(column, trim(trimmed.substr(1, comma - 1)), list_at(indices), list_at(values));
}

}  // namespace shoal
