#include "prepare/knots.h"

#include <algorithm>
#include <cmath>

#include "prepare/edges.h"
#include "prepare/sorted_sample.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Appends `count` evenly spaced quantiles, from the least value to the greatest.
void add_quantiles(const std::vector<float>& sorted, std::size_t count, std::vector<float>& quantiles) {
  for (std::size_t i = 0; i < count && !sorted.empty(); ++i)
    quantiles.push_back(sorted[(i * (sorted.size() - 1) + (count - 1) / 2) / (count - 1)]);
}

std::vector<float> distinct_values(std::vector<float> sorted) {
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

std::vector<float> knots_of(const std::vector<float>& sorted, std::size_t count) {
  std::vector<float> knots;
  add_quantiles(sorted, count, knots);
  add_quantiles(distinct_values(sorted), count, knots);
  std::ranges::sort(knots);
  return distinct_values(std::move(knots));
}

float position_among(std::span<const float> knots, float value) {
  if (knots.size() < 2) return knots.empty() || std::isnan(value) ? 0 : 1;
  const std::size_t below = edges_reached(knots.subspan(1, knots.size() - 2), value);
  const double share = (double{value} - knots[below]) / (double{knots[below + 1]} - knots[below]);
  return std::isnan(value) ? 0 : static_cast<float>(below + 1) + static_cast<float>(std::clamp(share, 0.0, 1.0));
}

}  // namespace

Knots Knots::of(const Schema& schema, Values values) {
  const auto rises = [](const std::vector<float>& own) {
    return std::ranges::all_of(own, [](float knot) { return std::isfinite(knot); }) &&
           std::ranges::adjacent_find(own, std::greater_equal()) == own.end();
  };
  Knots knots{{}, std::move(values)};
  for (const Scalar& scalar : schema.scalars()) knots.columns.push_back(scalar.index);
  if (knots.values.size() != knots.columns.size() || !std::ranges::all_of(knots.values, rises))
    throw InputError("the knots are not those of the dense columns.");
  return knots;
}

Knots Knots::fit(const Schema& schema, std::size_t count, const FitData& fitting, const RowTransform& before,
                 Values given) {
  const std::vector<Scalar> scalars = schema.scalars();
  given.resize(scalars.size());
  std::vector<std::size_t> open_columns;
  std::vector<std::vector<float>*> results;
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    if (!given[i].empty()) continue;
    open_columns.push_back(scalars[i].index);
    results.push_back(&given[i]);
  }
  for_each_sorted_sample(fitting, before, open_columns, [&](std::size_t i, const std::vector<float>& sorted) {
    *results[i] = knots_of(sorted, count);
  });
  return of(schema, std::move(given));
}

std::map<std::string, std::vector<float>> Knots::by_name(const Schema& schema) const {
  const std::vector<std::string> names = schema.names(Role::kDense);
  std::map<std::string, std::vector<float>> result;
  for (std::size_t i = 0; i < columns.size(); ++i) result[names[columns[i]]] = values[i];
  return result;
}

Knots::Values Knots::for_columns(const Schema& earlier, const Schema& later) const {
  std::map<std::string, std::vector<float>> known = by_name(earlier);
  Values kept;
  for (const Scalar& scalar : later.scalars())
    kept.push_back(known[scalar.name].size() > 1 ? known[scalar.name] : std::vector<float>());
  return kept;
}

void Knots::write_positions(const Rows& rows, kernels::Matrix out) const {
  // The rows of a run stay in the cache while the columns take their turns.
  constexpr std::size_t kRunRows = 64;
  for (std::size_t first = 0; first < out.rows; first += kRunRows) {
    const std::size_t end = std::min(first + kRunRows, out.rows);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (std::size_t row = first; row < end; ++row)
        out.row(row)[i] = position_among(values[i], rows.dense[row * rows.dense_width + columns[i]]);
    }
  }
}

}  // namespace shoal
