#include "prepare/step.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "data/column_keys.h"
#include "data/names.h"
#include "prepare/edges.h"
#include "prepare/moments.h"
#include "prepare/rare_ids.h"
#include "prepare/scaler.h"
#include "prepare/sorted_sample.h"

namespace shoal {
namespace {

float median_of(const std::vector<float>& sorted) {
  return sorted.empty() ? 0 : std::midpoint(sorted[(sorted.size() - 1) / 2], sorted[sorted.size() / 2]);
}

}  // namespace

std::vector<PreprocessStep> PreprocessStep::all_of(const Schema& schema) {
  std::vector<PreprocessStep> steps;
  steps.reserve(schema.steps.size());
  for (const StepOptions& options : schema.steps) steps.push_back(PreprocessStep(schema, options));
  return steps;
}

PreprocessStep::PreprocessStep(const Schema& schema, const StepOptions& options)
    : spec_(options), state_(options.columns.size()) {
  const std::vector<Field> fields = schema.fields();
  const NameIndex dense_names(schema.names(Role::kDense));
  const NameIndex field_names(schema.field_names());
  const auto find = [&](const NameIndex& names, const std::string& name) {
    if (const std::optional<std::size_t> found = names.find_exactly(name)) return *found;
    throw InputError("a step of preprocessing has no column " + in_quotes(name) + ".");
  };
  for (const std::string& name : options.columns) {
    if (spec_.takes_ids()) fields_.push_back(fields[find(field_names, name)]);
    if (!spec_.takes_ids()) dense_.push_back(find(dense_names, name));
  }
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (const History* history = schema.history_named(fields_[i].name))
      items_[i] = find(NameIndex(options.columns), history->item);
  }
  for (const std::string& name : made_columns(options)) outputs_.push_back(fields[find(field_names, name)]);
  if (outputs_.empty()) outputs_ = fields_;
}

void PreprocessStep::set_state(std::vector<State> state) {
  const std::size_t expected = spec_.kind == StepKind::kImpute                  ? 1
                               : spec_.scales() && spec_.kind != StepKind::kLog ? 2
                                                                                : 0;
  const auto is_wrong = [&](const State& column) {
    const std::vector<float>& numbers = column.numbers;
    if (!std::all_of(numbers.begin(), numbers.end(), [](float number) { return std::isfinite(number); })) return true;
    return spec_.kind == StepKind::kBuckets
               ? numbers.size() >= spec_.size || !std::is_sorted(numbers.begin(), numbers.end())
               : numbers.size() != expected;
  };
  if (state.size() != state_.size() || std::any_of(state.begin(), state.end(), is_wrong))
    throw InputError("a step of preprocessing has other numbers than it needs.");
  state_ = std::move(state);
}

void PreprocessStep::fit(const FitData& fitting, const RowTransform& before) {
  using Fill = StepSpec::Fill;
  const bool imputes = spec_.kind == StepKind::kImpute;
  if (spec_.kind == StepKind::kMinMax) return fit_range(fitting, before);
  if (spec_.kind == StepKind::kBuckets || (imputes && spec_.fill == Fill::kMedian))
    return fit_quantiles(fitting, before);
  if (imputes && spec_.fill == Fill::kValue) {
    for (State& column : state_) column.numbers = {spec_.value};
  } else if (imputes || spec_.kind == StepKind::kStandardize) {
    fit_moments(fitting, before);
  } else if (spec_.kind == StepKind::kVocabulary) {
    fit_vocabularies(fitting, before);
  }
}

/// A history repeats an item in many rows, so it is not counted, and gets the vocabulary of its item.
void PreprocessStep::fit_vocabularies(const FitData& fitting, const RowTransform& before) {
  std::vector<Field> own_fields;
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (!items_.contains(i)) own_fields.push_back(fields_[i]);
  }
  std::vector<KeyIndex> kept =
      frequent_keys(fitting.rows, own_fields, static_cast<std::uint32_t>(spec_.size), fitting.passes, before);
  for (std::size_t i = 0, next = 0; i < fields_.size(); ++i) {
    if (!items_.contains(i)) state_[i].ids = std::move(kept[next++]);
  }
  for (const auto& [history, item] : items_) state_[history].ids = state_[item].ids;
}

void PreprocessStep::fit_moments(const FitData& fitting, const RowTransform& before) {
  const std::vector<Moments> moments = moments_of(fitting.rows, fitting.passes, before);
  std::vector<float> means(moments.size());
  std::ranges::transform(moments, means.begin(), [](const Moments& each) { return static_cast<float>(each.mean()); });
  for (std::size_t i = 0; i < dense_.size(); ++i) state_[i].numbers = {means[dense_[i]]};
  if (spec_.kind == StepKind::kImpute) return;

  // Plain sums cannot tell a narrow column from one that does not vary.
  const auto seems_constant = [&](std::size_t column) { return moments[column].factor() == 0 && means[column] != 0; };
  const bool looks_again = fitting.revision > kFirstRevision && std::ranges::any_of(dense_, seems_constant);
  const std::vector<Standardization> exact =
      looks_again ? standardize_around(means, fitting.rows, fitting.passes, before) : std::vector<Standardization>();
  for (std::size_t i = 0; i < dense_.size(); ++i) {
    const std::size_t column = dense_[i];
    state_[i].numbers.push_back(looks_again && seems_constant(column) ? exact[column].factor
                                                                      : static_cast<float>(moments[column].factor()));
  }
}

void PreprocessStep::fit_range(const FitData& fitting, const RowTransform& before) {
  /// The least and the greatest value seen in a column.
  struct Bounds {
    void add(Bounds other) { *this = {std::fmin(least, other.least), std::fmax(most, other.most)}; }
    float least = NAN;
    float most = NAN;
  };
  std::vector<Bounds> own(dense_.size());
  scan(fitting.rows, fitting.passes, [&](Rows& piece, std::size_t /*first*/) {
    before(piece);
    std::vector<Bounds> bounds(dense_.size());
    for (std::size_t at = 0; at < piece.dense.size(); at += piece.dense_width) {
      for (std::size_t i = 0; i < dense_.size(); ++i)
        bounds[i].add({piece.dense[at + dense_[i]], piece.dense[at + dense_[i]]});
    }
    return [&own, bounds = std::move(bounds)] {
      for (std::size_t i = 0; i < own.size(); ++i) own[i].add(bounds[i]);
    };
  });
  const std::vector<Bounds> all = fitting.passes.hosts.join(own);
  for (std::size_t i = 0; i < all.size(); ++i) own[i % own.size()].add(all[i]);
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double span = double{own[i].most} - own[i].least;
    state_[i].numbers = {std::isnan(span) ? 0 : own[i].least, span > 1e-30 ? static_cast<float>(1 / span) : 0};
  }
}

void PreprocessStep::fit_quantiles(const FitData& fitting, const RowTransform& before) {
  for_each_sorted_sample(fitting, before, dense_, [&](std::size_t i, const std::vector<float>& sorted) {
    state_[i].numbers =
        spec_.kind == StepKind::kBuckets ? bucket_edges(sorted, spec_.size) : std::vector{median_of(sorted)};
  });
}

std::uint64_t PreprocessStep::bucket_of(std::uint64_t key) const {
  return static_cast<std::uint64_t>(__uint128_t{key} * spec_.size >> 64U);
}

void PreprocessStep::apply(Rows& rows) const {
  if (spec_.kind == StepKind::kCross) return apply_cross(rows);
  for (std::size_t i = 0; i < dense_.size(); ++i) apply_to_values(rows, i);
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const ColumnKeys keys(fields_[i].table);
    if (spec_.kind == StepKind::kVocabulary) {
      // An empty history is not a rare id.
      merge_rare_ids(rows, fields_[i], state_[i].ids,
                     [&](std::uint64_t key) { return key == keys.missing() && items_.contains(i); });
    }
    if (spec_.kind == StepKind::kHash)
      change_keys(rows, fields_[i], [&](std::uint64_t key) { return keys.of_number(bucket_of(key)); });
  }
}

void PreprocessStep::apply_to_values(Rows& rows, std::size_t i) const {
  const std::vector<float>& numbers = state_[i].numbers;
  const auto each = [&](const auto& use) {
    for (std::size_t row = 0; row < rows.size(); ++row) use(row, rows.dense[row * rows.dense_width + dense_[i]]);
  };
  if (spec_.kind == StepKind::kImpute) {
    each([&](std::size_t /*row*/, float& value) { value = std::isnan(value) ? numbers[0] : value; });
  } else if (spec_.kind == StepKind::kLog) {
    each([&](std::size_t /*row*/, float& value) { value = std::copysign(std::log1p(std::abs(value)), value); });
  } else if (spec_.scales()) {
    each([&](std::size_t /*row*/, float& value) {
      value = static_cast<float>(std::clamp<double>((double{value} - numbers[0]) * numbers[1], -FLT_MAX, FLT_MAX));
    });
  } else {
    const ColumnKeys keys(outputs_[i].name);
    each([&](std::size_t row, float value) {
      const auto bucket =
          static_cast<std::uint64_t>(std::upper_bound(numbers.begin(), numbers.end(), value) - numbers.begin());
      rows.keys[row * rows.key_width + outputs_[i].index] = std::isnan(value) ? keys.missing() : keys.of_number(bucket);
    });
  }
}

void PreprocessStep::apply_cross(Rows& rows) const {
  const ColumnKeys keys(outputs_[0].name);
  for (std::uint64_t* row = rows.keys.begin(); row != rows.keys.end(); row += rows.key_width) {
    std::uint64_t key = keys.unknown();
    for (const Field& field : fields_) key = mix(key ^ row[field.index]);
    row[outputs_[0].index] = spec_.size > 0 ? keys.of_number(bucket_of(key)) : key;
  }
}

std::vector<std::int64_t> PreprocessStep::numbers_of(std::size_t output, std::span<const std::uint64_t> keys) const {
  const bool is_vocabulary = spec_.kind == StepKind::kVocabulary;
  const ColumnKeys own(outputs_[output].table);
  KeyIndex buckets;
  for (std::uint64_t bucket = 0; !is_vocabulary && bucket < spec_.size; ++bucket) buckets.insert(own.of_number(bucket));
  std::vector<std::int64_t> numbers(keys.size());
  std::transform(keys.begin(), keys.end(), numbers.begin(), [&](std::uint64_t key) {
    if (spec_.size == 0) return static_cast<std::int64_t>(key >> 1U);
    const std::uint32_t number = (is_vocabulary ? state_[output].ids : buckets).find(key);
    return number == KeyIndex::kAbsent ? -1 : std::int64_t{number};
  });
  return numbers;
}

}  // namespace shoal
