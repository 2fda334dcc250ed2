#include "prepare/moments.h"

#include <cmath>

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

std::vector<Moments> moments_of(const RowStore& rows, const PassContext& passes, const RowTransform& before) {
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

std::vector<Standardization> standardize_around(std::span<const float> centers, const RowStore& rows,
                                                const PassContext& passes, const RowTransform& before) {
  const std::vector<Moments> moments = moments_of(rows, passes, [&](Rows& piece) {
    before(piece);
    for (std::size_t at = 0; at < piece.dense.size(); at += centers.size()) {
      for (std::size_t column = 0; column < centers.size(); ++column) piece.dense[at + column] -= centers[column];
    }
  });
  std::vector<Standardization> all(centers.size());
  for (std::size_t column = 0; column < all.size(); ++column)
    all[column] = {static_cast<float>(centers[column] + moments[column].mean()),
                   static_cast<float>(moments[column].factor())};
  return all;
}

}  // namespace shoal
