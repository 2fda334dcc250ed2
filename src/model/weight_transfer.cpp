#include "model/weight_transfer.h"

#include <algorithm>
#include <unordered_map>

#include "data/names.h"
#include "prepare/target_statistics.h"

namespace shoal {
namespace {

/// Returns, for each place of the `dense_axis` of `to`, whether `from` has learned nothing for that input.
std::vector<bool> are_new_inputs(const FrozenModel& from, const FrozenModel& to) {
  std::vector<bool> flags;
  // The weights of an input that was always 0 have learned nothing, so it is new once it varies.
  const NameIndex earlier_names(from.schema.names(Role::kDense));
  const std::vector<bool> was_constant = from.preprocessor.are_always_zero();
  const std::vector<bool> is_constant = to.preprocessor.are_always_zero();
  const std::vector<std::string> names = to.schema.names(Role::kDense);
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::optional<std::size_t> earlier = earlier_names.find_exactly(names[i]);
    flags.push_back(!earlier || (was_constant[*earlier] && !is_constant[i]));
  }

  if (const TargetStatistics* statistics = to.preprocessor.statistics.get()) {
    const TargetStatistics* earlier = from.preprocessor.statistics.get();
    const bool has_same_rates = earlier != nullptr && earlier->rates.has_layout_of(statistics->rates);
    for (const TargetStatistic& statistic : statistics->all) {
      const TargetStatistic* before = has_same_rates ? earlier->find_same(statistic) : nullptr;
      for (std::size_t i = 0; i < statistic.scaling.size(); ++i)
        flags.push_back(before == nullptr || (before->scaling[i].factor == 0 && statistic.scaling[i].factor != 0));
    }
  }

  // A position means something else among other knots.
  const auto earlier_knots = from.preprocessor.knots.by_name(from.schema);
  const Knots& knots = to.preprocessor.knots;
  for (std::size_t i = 0; i < knots.columns.size(); ++i) {
    const auto earlier = earlier_knots.find(names[knots.columns[i]]);
    flags.push_back(earlier == earlier_knots.end() || earlier->second != knots.values[i]);
  }
  return flags;
}

std::unordered_set<std::uint64_t> new_dense_inputs(const FrozenModel& from, const FrozenModel& to) {
  const std::vector<bool> is_new = are_new_inputs(from, to);
  const Axis axis = dense_axis(to);
  std::unordered_set<std::uint64_t> keys;
  for (std::size_t i = 0; i < axis.size(); ++i) {
    if (is_new.at(i)) keys.insert(axis[i]);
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
