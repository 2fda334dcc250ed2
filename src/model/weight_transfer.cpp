#include "model/weight_transfer.h"

#include <algorithm>
#include <cmath>

#include "data/names.h"

namespace shoal {
namespace {

using Kind = Parameter::Segment::Kind;

/// Returns the number of a pair of fields in the order (1, 0), (2, 0), (2, 1), (3, 0) and so on.
std::size_t pair_number(std::size_t a, std::size_t b) {
  const auto [lesser, greater] = std::minmax(a, b);
  return greater * (greater - 1) / 2 + lesser;
}

std::pair<std::size_t, std::size_t> pair_at(std::size_t number) {
  const auto greater = static_cast<std::size_t>((1 + std::sqrt(1 + 8 * static_cast<double>(number))) / 2);
  return {greater, number - pair_number(greater, 0)};
}

/// A vector counts as one row.
std::size_t row_count_of(const Parameter& parameter) { return parameter.shape.size() > 1 ? parameter.shape[0] : 1; }

}  // namespace

WeightTransfer::WeightTransfer(const FrozenModel& from, const FrozenModel& to) : from_(from), to_(to) {
  const NameIndex earlier_fields(from.schema.field_names());
  for (const std::string& name : to.schema.field_names())
    fields_.push_back(earlier_fields.find_exactly(name).value_or(kKeepInitial));

  const NameIndex earlier_dense(from.schema.names(Role::kDense));
  const std::vector<bool> was_constant = from.preprocessor.are_always_zero();
  const std::vector<bool> is_constant = to.preprocessor.are_always_zero();
  for (const std::string& name : to.schema.names(Role::kDense)) {
    const std::optional<std::size_t> earlier = earlier_dense.find_exactly(name);
    // The weights of a column that was always 0 have learned nothing, so it is new once it varies.
    dense_.push_back(!earlier || (was_constant[*earlier] && !is_constant[dense_.size()]) ? kZero : *earlier);
  }
}

std::size_t WeightTransfer::place_within(const Parameter::Segment& segment, std::size_t index) const {
  if (segment.kind == Kind::kDense) return dense_[index];
  if (segment.kind == Kind::kEmbeddings || segment.kind == Kind::kFields) {
    const std::size_t each = segment.size / fields_.size();
    const std::size_t field = fields_[index / each];
    return field == kKeepInitial ? kKeepInitial : field * each + index % each;
  }
  if (segment.kind != Kind::kFieldPairs) return index;
  const auto [a, b] = pair_at(index);
  return fields_[a] == kKeepInitial || fields_[b] == kKeepInitial ? kKeepInitial : pair_number(fields_[a], fields_[b]);
}

WeightTransfer::Places WeightTransfer::places_of(const Parameter::Axis& axis, const Parameter::Axis& earlier,
                                                 std::size_t size, std::size_t earlier_size) const {
  Places places;
  for (std::size_t i = 0; axis.empty() && i < size; ++i) places.push_back(i < earlier_size ? i : kKeepInitial);
  for (const Parameter::Segment& segment : axis) {
    std::size_t first = 0;
    auto same = earlier.begin();
    for (; same != earlier.end() && same->kind != segment.kind; ++same) first += same->size;
    for (std::size_t i = 0; i < segment.size; ++i) {
      const std::size_t place = place_within(segment, i);
      const bool was_there = same != earlier.end() && place < same->size;
      places.push_back(was_there ? first + place : place == kZero ? kZero : kKeepInitial);
    }
  }
  return places;
}

const Parameter* WeightTransfer::source_of(const Parameter& parameter) const {
  const std::vector<Parameter>& all = from_.network->layout().parameters();
  const auto source = std::ranges::find(all, parameter.name, &Parameter::name);
  return source == all.end() ? nullptr : &*source;
}

void WeightTransfer::copy(const Parameter& source, std::span<const float> earlier, const Parameter& parameter,
                          std::span<float> values) const {
  const Places rows = places_of(parameter.rows, source.rows, row_count_of(parameter), row_count_of(source));
  const Places columns = places_of(parameter.columns, source.columns, parameter.shape.back(), source.shape.back());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < columns.size(); ++column) {
      float& value = values[row * columns.size() + column];
      if (columns[column] == kZero) value = 0;
      if (rows[row] < kZero && columns[column] < kZero)
        value = earlier[rows[row] * source.shape.back() + columns[column]];
    }
  }
}

std::vector<float> WeightTransfer::weights(std::uint64_t seed) const {
  std::vector<float> all = to_.network->layout().initial_weights(seed);
  for (const Parameter& parameter : to_.network->layout().parameters()) {
    const Parameter* source = source_of(parameter);
    if (source == nullptr) continue;
    copy(*source, std::span(from_.weights).subspan(source->offset, source->size), parameter,
         std::span(all).subspan(parameter.offset, parameter.size));
  }
  return all;
}

}  // namespace shoal
