#include "model/weight_transfer.h"

#include <algorithm>
#include <unordered_map>

#include "prepare/target_statistics.h"

namespace shoal {
namespace {

/// Returns the keys of the dense inputs of `to` for which `from` has learned nothing.
std::unordered_set<std::uint64_t> new_dense_inputs(const FrozenModel& from, const FrozenModel& to) {
  const Axis earlier_axis = dense_axis(from);
  const Axis axis = dense_axis(to);
  std::unordered_map<std::uint64_t, std::size_t> earlier_places;
  for (std::size_t i = 0; i < earlier_axis.size(); ++i) earlier_places[earlier_axis[i]] = i;
  const std::vector<bool> was_constant = from.preprocessor.are_always_zero();
  const std::vector<bool> is_constant = to.preprocessor.are_always_zero();
  const Knots::Values& earlier_knots = from.preprocessor.knots.values;
  const Knots::Values& knots = to.preprocessor.knots.values;
  const auto has_changed = [&](std::size_t earlier, std::size_t i) {
    // The weights of a column that was always 0 have learned nothing, so it is new once it varies.
    if (i < is_constant.size()) return was_constant[earlier] && !is_constant[i];
    if (const std::size_t input = i - is_constant.size(); input < to.preprocessor.statistics_width()) {
      // A statistic's input keeps its scaling for as long as it keeps its meaning.
      const Standardization before = from.preprocessor.statistics->scaling_of(earlier - was_constant.size());
      const Standardization now = to.preprocessor.statistics->scaling_of(input);
      return before.mean != now.mean || before.factor != now.factor;
    }
    // The positions come last, and mean something else among other knots.
    return i + knots.size() >= axis.size() &&
           knots[i + knots.size() - axis.size()] != earlier_knots[earlier + earlier_knots.size() - earlier_axis.size()];
  };
  std::unordered_set<std::uint64_t> keys;
  for (std::size_t i = 0; i < axis.size(); ++i) {
    const auto earlier = earlier_places.find(axis[i]);
    if (earlier == earlier_places.end() || has_changed(earlier->second, i)) keys.insert(axis[i]);
  }
  return keys;
}

}  // namespace

WeightTransfer::WeightTransfer(const FrozenModel& from, const FrozenModel& to)
    : from_(from),
      to_(to),
      earlier_axes_(parameter_axes(from)),
      axes_(parameter_axes(to)),
      new_dense_(new_dense_inputs(from, to)) {
  for (const Parameter& source : from.network->layout().parameters())
    sources_[earlier_axes_.at(source.name).identity] = &source;
}

WeightTransfer::Places WeightTransfer::places_of(const Axis& axis, const Axis& earlier) const {
  // Places with the same key are matched in their order, so the first lies at the back of its list.
  std::unordered_map<std::uint64_t, Places> unmatched;
  for (std::size_t place = earlier.size(); place-- > 0;) unmatched[earlier[place]].push_back(place);
  Places places;
  for (const std::uint64_t key : axis) {
    Places& candidates = unmatched[key];
    places.push_back(new_dense_.contains(key) ? kZero : candidates.empty() ? kKeepInitial : candidates.back());
    if (!candidates.empty()) candidates.pop_back();
  }
  return places;
}

const Parameter* WeightTransfer::source_of(const Parameter& parameter) const {
  const auto source = sources_.find(axes_.at(parameter.name).identity);
  return source == sources_.end() ? nullptr : source->second;
}

void WeightTransfer::copy(const Parameter& source, std::span<const float> earlier, const Parameter& parameter,
                          std::span<float> values) const {
  const ParameterAxes& axes = axes_.at(parameter.name);
  const ParameterAxes& earlier_axes = earlier_axes_.at(source.name);
  const Places rows = places_of(axes.rows, earlier_axes.rows);
  const Places columns = places_of(axes.columns, earlier_axes.columns);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < columns.size(); ++column) {
      float& value = values[row * columns.size() + column];
      if (columns[column] == kZero) value = 0;
      if (rows[row] < kZero && columns[column] < kZero)
        value = earlier[rows[row] * earlier_axes.columns.size() + columns[column]];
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
