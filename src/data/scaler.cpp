#include "data/scaler.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/range.h"
#include "kernels/elementwise.h"

namespace shoal {
namespace {

constexpr std::size_t kPieceRows = 8192;

struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;
};

void add(std::span<const Moments> columns, std::vector<Moments>& totals) {
  for (std::size_t column = 0; column < totals.size(); ++column) {
    totals[column].count += columns[column].count;
    totals[column].sum += columns[column].sum;
    totals[column].squares += columns[column].squares;
  }
}

std::size_t piece_count(const Rows& rows) { return rows.dense_width == 0 ? 0 : divide_up(rows.size(), kPieceRows); }

std::span<float> piece(Rows& rows, std::size_t index) {
  const std::size_t first = index * kPieceRows;
  return {rows.dense.data() + first * rows.dense_width, std::min(kPieceRows, rows.size() - first) * rows.dense_width};
}

void standardize(const Scaler& scaler, std::span<float> values) {
  const std::size_t width = scaler.means.size();
  for (std::size_t at = 0; at < values.size(); at += width) {
    for (std::size_t column = 0; column < width; ++column) {
      const float value = (values[at + column] - scaler.means[column]) * scaler.factors[column];
      values[at + column] = std::isnan(value) ? 0 : std::clamp(value, -Scaler::kLimit, Scaler::kLimit);
    }
  }
}

}  // namespace

Scaler Scaler::fit_and_apply(Rows& rows, std::size_t threads, const Hosts& hosts) {
  const std::size_t width = rows.dense_width;
  const std::size_t pieces = piece_count(rows);
  std::vector<std::vector<Moments>> partial(pieces);
  parallel_for(pieces, threads, [&](std::size_t index) {
    const std::span<float> values = piece(rows, index);
    kernels::signed_log1p(values);
    std::vector<Moments> moments(width);
    for (std::size_t at = 0; at < values.size(); at += width) {
      for (std::size_t column = 0; column < width; ++column) {
        const bool present = !std::isnan(values[at + column]);
        const double value = present ? values[at + column] : 0;
        moments[column].count += present ? 1 : 0;
        moments[column].sum += value;
        moments[column].squares += value * value;
      }
    }
    partial[index] = std::move(moments);
  });

  std::vector<Moments> own(width);
  for (const std::vector<Moments>& moments : partial) add(moments, own);
  std::vector<Moments> totals(width);
  for (const std::string& theirs : hosts.all_gather(Writer().put_array(own).bytes()))
    add(Reader(theirs).array<Moments>(width), totals);

  Scaler scaler;
  for (const Moments& total : totals) {
    const double mean = total.sum / std::max(total.count, 1.0);
    const double variance = total.squares / std::max(total.count, 1.0) - mean * mean;
    // Below this, the spread is that of rounding to float.
    const double noise = std::max(1e-6 * std::abs(mean), 1e-30);
    scaler.means.push_back(static_cast<float>(mean));
    scaler.factors.push_back(variance > noise * noise ? static_cast<float>(1 / std::sqrt(variance)) : 0);
  }
  parallel_for(pieces, threads, [&](std::size_t index) { standardize(scaler, piece(rows, index)); });
  return scaler;
}

void Scaler::apply(Rows& rows, std::size_t threads) const {
  if (!enabled)
    return std::replace_if(
        rows.dense.begin(), rows.dense.end(), [](float value) { return std::isnan(value); }, 0.0F);
  parallel_for(piece_count(rows), threads, [&](std::size_t index) {
    kernels::signed_log1p(piece(rows, index));
    standardize(*this, piece(rows, index));
  });
}

}  // namespace shoal
