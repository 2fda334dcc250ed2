#include "data/arrow_vectors.h"

#include <algorithm>
#include <vector>

#include "data/lists.h"
#include "data/schema.h"
#include "data/spark_vectors.h"

namespace shoal {
namespace {

std::string_view field_name(const arrow::Schema& field) { return field.name != nullptr ? field.name : ""; }

std::span<arrow::Schema* const> fields_of(const arrow::Schema& type) {
  return {type.children, static_cast<std::size_t>(type.n_children)};
}

std::optional<double> number_in(const std::optional<ArrowColumn>& column, std::size_t row) {
  const std::optional<Range> found = column ? column->find(row) : std::nullopt;
  return found ? column->values().number(found->begin) : std::nullopt;
}

Range items_in(const std::optional<ArrowColumn>& column, std::size_t row) {
  return column && column->has_lists() ? column->find(row).value_or(Range{}) : Range{};
}

}  // namespace

bool ArrowVectors::describes(const arrow::Schema& type) {
  if (std::string_view(type.format) != "+s") return false;
  std::vector<std::string_view> names;
  for (const arrow::Schema* field : fields_of(type)) {
    const std::string_view name = names.emplace_back(field_name(*field));
    // Where Python has made the type from dense vectors alone, the fields of sparse ones are of the null type.
    if (std::string_view(field->format) == "n" && (name == "size" || name == "indices")) continue;
    const bool is_list = ArrowColumn::is_list(*field);
    const arrow::Schema& inner = is_list ? *field->children[0] : *field;
    if (is_list != (name == "indices" || name == "values") || !ArrowValues::is_supported(inner, kRevision) ||
        ArrowValues::is_categorical(inner, kRevision))
      return false;
  }
  return are_spark_fields(names);
}

ArrowVectors::ArrowVectors(const arrow::Schema& batch_type, const arrow::Array& batch,
                           std::span<const std::size_t> path, const arrow::Schema& type, std::string_view name)
    : name_(name) {
  std::vector<std::size_t> longer(path.begin(), path.end());
  longer.push_back(0);
  for (const arrow::Schema* field : fields_of(type)) {
    const std::string_view own = field_name(*field);
    (own == "type"      ? kinds_
     : own == "size"    ? sizes_
     : own == "indices" ? indices_
                        : values_)
        .emplace(batch_type, batch, longer, kRevision);
    ++longer.back();
  }
}

std::optional<double> ArrowVectors::kind_of(std::size_t row) const { return number_in(kinds_, row); }

std::optional<std::size_t> ArrowVectors::size(std::size_t row) const {
  const std::optional<double> kind = kind_of(row);
  if (!kind) return std::nullopt;
  const std::size_t stored = items_in(values_, row).size();
  if (*kind == 1) return stored;
  const Range items = items_in(indices_, row);
  std::vector<double> indices;
  indices.reserve(items.size());
  for (std::size_t item = items.begin; item < items.end; ++item)
    indices.push_back(indices_->values().number(item).value_or(-1));
  const double count = *kind == 0 ? number_in(sizes_, row).value_or(-1) : -1;
  check_sparse_vector(name_, count, indices, stored);
  return static_cast<std::size_t>(count);
}

std::optional<std::size_t> ArrowVectors::locate(std::size_t row, std::size_t element) const {
  const Range stored = items_in(values_, row);
  std::size_t place = element;
  if (kind_of(row) != 1) {
    const Range all = items_in(indices_, row);
    const auto index_at = [&](std::size_t item) { return indices_->values().number(item); };
    Range left = all;
    while (left.size() > 0) {
      const std::size_t middle = left.begin + left.size() / 2;
      left = index_at(middle) < static_cast<double>(element) ? Range{middle + 1, left.end} : Range{left.begin, middle};
    }
    if (left.begin == all.end || index_at(left.begin) != static_cast<double>(element)) return std::nullopt;
    place = left.begin - all.begin;
  }
  return place < stored.size() ? std::optional(stored.begin + place) : std::nullopt;
}

std::string_view ArrowVectors::text(std::size_t row, ArrowColumn::Scratch& scratch) const {
  const std::optional<std::size_t> count = size(row);
  if (!count) return {};
  scratch.list.assign(1, '[');
  for (std::size_t element = 0; element < *count; ++element) {
    const std::optional<std::size_t> index = locate(row, element);
    add_to_list(scratch.list, index ? values().text(*index, scratch) : "0", false);
  }
  return scratch.list += ']';
}

}  // namespace shoal
