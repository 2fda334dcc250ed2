#include "prepare/scaler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/elementwise.h"
#include "prepare/moments.h"

namespace shoal {

Scaler Scaler::fit(const RowStore& rows, const PassContext& passes, const RowTransform& before, int revision) {
  // Below this deviation, relative to the mean, float32 has under 10,000 logarithms within one deviation. The logarithm
  // is as good as straight over such a range, so nothing is lost without it.
  constexpr double kNarrow = 1e-3;
  Scaler scaler;
  std::vector<std::size_t> narrow;
  std::vector<float> centers;
  for (const Moments& logs :
       moments_of(rows, passes, [&](Rows& piece) { before(piece), kernels::signed_log1p(piece.dense); })) {
    const double size = std::abs(logs.mean());
    if (size > 0 && (logs.factor() == 0 || kNarrow * size * logs.factor() > 1)) narrow.push_back(centers.size());
    centers.push_back(static_cast<float>(std::copysign(std::min<double>(std::expm1(size), FLT_MAX), logs.mean())));
    scaler.means.push_back(static_cast<float>(logs.mean()));
    scaler.factors.push_back(static_cast<float>(logs.factor()));
  }
  if (narrow.empty() || revision == kFirstRevision) return scaler;

  const std::vector<Standardization> plain = standardize_around(centers, rows, passes, before);
  for (const std::size_t column : narrow) {
    if (plain[column].factor == 0) continue;
    scaler.means[column] = plain[column].mean;
    scaler.factors[column] = plain[column].factor;
    scaler.linear.push_back(column);
  }
  return scaler;
}

bool Scaler::is_coarse(std::size_t column) const {
  // Values that are spread evenly over 14 of float32's steps have a deviation of 4.
  constexpr float kLeastSteps = 4;
  const float size = std::abs(means[column]);
  return is_linear(column) && kLeastSteps * (size - std::nextafter(size, 0.0F)) * factors[column] > 1;
}

void Scaler::append(const Scaler& other, std::size_t column) {
  if (other.is_linear(column)) linear.push_back(means.size());
  means.push_back(other.means[column]);
  factors.push_back(other.factors[column]);
}

void Scaler::apply(Rows& rows, std::span<const std::size_t> exempt) const {
  const auto or_zero = [](float value) { return std::isnan(value) ? 0 : value; };
  const std::size_t width = rows.dense_width;
  if (!enabled)
    return static_cast<void>(std::transform(rows.dense.begin(), rows.dense.end(), rows.dense.begin(), or_zero));
  std::vector<float> kept;
  for (std::size_t at = 0; exempt.size() + linear.size() > 0 && at < rows.dense.size(); at += width) {
    for (const std::size_t column : linear) kept.push_back(rows.dense[at + column]);
    for (const std::size_t column : exempt) kept.push_back(or_zero(rows.dense[at + column]));
  }
  kernels::signed_log1p(rows.dense);
  for (std::size_t at = 0, next = 0; at < rows.dense.size(); at += width) {
    for (const std::size_t column : linear) rows.dense[at + column] = kept[next++];
    for (std::size_t column = 0; column < width; ++column)
      rows.dense[at + column] =
          std::clamp(or_zero((rows.dense[at + column] - means[column]) * factors[column]), -kLimit, kLimit);
    for (const std::size_t column : exempt) rows.dense[at + column] = kept[next++];
  }
}

// Pickled models hold these messages, and the older ones end with `enabled`. A second bit beside it announces `linear`.
constexpr std::uint8_t kScalerIsEnabled = 1;
constexpr std::uint8_t kScalerHasLinear = 2;

void Scaler::write(Writer& message) const {
  message.put_array(means).put_array(factors);
  message.put(static_cast<std::uint8_t>((enabled ? kScalerIsEnabled : 0U) | (linear.empty() ? 0U : kScalerHasLinear)));
  if (!linear.empty()) message.put_array(linear);
}

Scaler Scaler::read(Reader& message) {
  Scaler scaler{message.vector<float>(), message.vector<float>()};
  const auto bits = message.get<std::uint8_t>();
  scaler.enabled = (bits & kScalerIsEnabled) != 0;
  if ((bits & kScalerHasLinear) != 0) scaler.linear = message.vector<std::size_t>();
  if (std::ranges::any_of(scaler.linear, [&](std::size_t column) { return column >= scaler.means.size(); }))
    throw MalformedMessage("it scales a column that it does not have");
  return scaler;
}

}  // namespace shoal
