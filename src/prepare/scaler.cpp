#include "prepare/scaler.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"

namespace shoal {

void Moments::add(const Moments& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
}

double Moments::factor() const {
  const double variance = squares / std::max(count, 1.0) - mean() * mean();
  // Below this, the spread is that of rounding to float.
  const double noise = std::max(1e-6 * std::abs(mean()), 1e-30);
  return variance > noise * noise ? 1 / std::sqrt(variance) : 0;
}

std::vector<Moments> moments_of(const RowStore& rows, const Passes& passes, const Change& before) {
  const std::size_t width = rows.shape().dense_width;
  std::vector<Moments> own(width);
  if (width == 0) return own;
  scan(rows, passes, [&](Rows& piece, std::size_t /*first*/) {
    before(piece);
    std::vector<Moments> moments(width);
    for (std::size_t at = 0; at < piece.dense.size(); at += width) {
      for (std::size_t column = 0; column < width; ++column) {
        const bool present = !std::isnan(piece.dense[at + column]);
        const double value = present ? piece.dense[at + column] : 0;
        moments[column].add({present ? 1.0 : 0.0, value, value * value});
      }
    }
    return [&own, moments = std::move(moments)] {
      for (std::size_t column = 0; column < own.size(); ++column) own[column].add(moments[column]);
    };
  });
  const std::vector<Moments> all = passes.hosts.join(own);
  std::vector<Moments> totals(width);
  for (std::size_t i = 0; i < all.size(); ++i) totals[i % width].add(all[i]);
  return totals;
}

Scaler Scaler::fit(const RowStore& rows, const Passes& passes, const Change& before) {
  Scaler scaler;
  for (const Moments& moments :
       moments_of(rows, passes, [&](Rows& piece) { before(piece), kernels::signed_log1p(piece.dense); })) {
    scaler.means.push_back(static_cast<float>(moments.mean()));
    scaler.factors.push_back(static_cast<float>(moments.factor()));
  }
  return scaler;
}

void Scaler::apply(Rows& rows, std::span<const std::size_t> exempt) const {
  const auto or_zero = [](float value) { return std::isnan(value) ? 0 : value; };
  const std::size_t width = rows.dense_width;
  if (!enabled)
    return static_cast<void>(std::transform(rows.dense.begin(), rows.dense.end(), rows.dense.begin(), or_zero));
  std::vector<float> kept;
  for (std::size_t at = 0; !exempt.empty() && at < rows.dense.size(); at += width) {
    for (const std::size_t column : exempt) kept.push_back(or_zero(rows.dense[at + column]));
  }
  kernels::signed_log1p(rows.dense);
  for (std::size_t at = 0, next = 0; at < rows.dense.size(); at += width) {
    for (std::size_t column = 0; column < width; ++column)
      rows.dense[at + column] =
          std::clamp(or_zero((rows.dense[at + column] - means[column]) * factors[column]), -kLimit, kLimit);
    for (const std::size_t column : exempt) rows.dense[at + column] = kept[next++];
  }
}

}  // namespace shoal
