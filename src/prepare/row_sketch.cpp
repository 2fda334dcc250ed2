#include "prepare/row_sketch.h"

#include <algorithm>
#include <cmath>

#include "base/float_bits.h"
#include "base/hash.h"
#include "base/random.h"
#include "data/names.h"

namespace shoal {
namespace {

constexpr unsigned kClassShift = 63;
constexpr std::uint64_t kClassBit = 1ULL << kClassShift;

/// One value of a row that a sketch hashes, with the salt that tells it from the others.
struct HashedValue {
  std::size_t index;
  std::uint64_t salt;
};

/// Returns those of the sorted `hashes` that are below `limit`, and of its class.
std::span<const std::uint64_t> hashes_below(std::span<const std::uint64_t> hashes, std::uint64_t limit) {
  return {std::ranges::lower_bound(hashes, limit & kClassBit), std::ranges::lower_bound(hashes, limit)};
}

/// Returns how many of `hashes` are among the sorted `others` at least so many `times`.
double count_among(std::span<const std::uint64_t> hashes, std::span<const std::uint64_t> others, std::size_t times) {
  return static_cast<double>(std::ranges::count_if(hashes, [&](std::uint64_t hash) {
    const auto [first, end] = std::equal_range(others.begin(), others.end(), hash);
    return static_cast<std::size_t>(end - first) >= times;
  }));
}

/// Compares two sorted samples of the same range of hashes.
double share_repeated(std::span<const std::uint64_t> later, std::span<const std::uint64_t> earlier) {
  constexpr double kHarmlessShare = 0.01;
  constexpr double kDeviations = 3;
  if (later.empty() || earlier.empty()) return 0;
  if (std::ranges::equal(later, earlier)) return 1;
  const auto rows = static_cast<double>(later.size());
  const auto earlier_rows = static_cast<double>(earlier.size());
  // A new row is like an earlier one about as often as an earlier one is like another (Good and Turing's estimate).
  const double chance = (count_among(earlier, earlier, 2) + 1) / (earlier_rows + 1);
  const double expected_unmatched = rows * (1 - chance);
  const double excess = count_among(later, earlier, 1) - rows * chance;
  const double deviation = std::sqrt(expected_unmatched * chance * (1 + rows / earlier_rows));
  // Data drifts, so the more of its rows are alike, the less the estimate is trusted.
  const double allowed = std::max(expected_unmatched * (kHarmlessShare + chance / 2), kDeviations * deviation);
  return expected_unmatched > 0 && excess > allowed ? excess / expected_unmatched : 0;
}

}  // namespace

RowSketch RowSketch::of(const Schema& schema) {
  // A joined table may be newer in a later run, and would then disguise the same row.
  const auto is_of_data = [](const Column& column) {
    return column.origin == Column::Origin::kFile || column.origin == Column::Origin::kFolder;
  };
  RowSketch sketch;
  for (const Column& column : schema.columns) {
    if (column.role == Role::kDense && is_of_data(column)) sketch.columns.push_back(column.name);
  }
  for (const Field& field : schema.fields()) {
    if (!field.is_list() && is_of_data(schema.columns[field.column])) sketch.columns.push_back(field.name);
  }
  return sketch;
}

RowSketch::Hasher RowSketch::hasher(const Schema& schema) const {
  const NameIndex wanted(columns);
  const auto among = [&](const std::vector<std::string>& names) {
    std::vector<HashedValue> values;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (wanted.find_exactly(names[i])) values.push_back({i, hash_bytes(names[i])});
    }
    return values;
  };
  std::vector<std::string> single_ids;
  for (const Field& field : schema.fields()) {
    if (!field.is_list()) single_ids.push_back(field.name);
  }
  const std::vector<HashedValue> dense = among(schema.names(Role::kDense));
  const std::vector<HashedValue> ids = among(single_ids);
  if (dense.size() + ids.size() < columns.size()) return {};
  return [dense, ids](const Rows& rows) {
    std::vector<std::uint64_t> result(rows.size());
    for (std::size_t row = 0; row < result.size(); ++row) {
      std::uint64_t hash = 0;
      for (const auto& [index, salt] : dense) hash += mix(salt + bits_of(rows.dense[row * rows.dense_width + index]));
      for (const auto& [index, salt] : ids) hash += rows.keys[row * rows.key_width + index] * (salt | 1U);
      result[row] = (std::ranges::count(rows.labels_of(row), 0.0F) > 0 ? 0 : kClassBit) | mix(hash) >> 1U;
    }
    return result;
  };
}

void RowSketch::add(std::span<const std::uint64_t> more) {
  for (const std::uint64_t hash : more) {
    if (hash < limits[hash >> kClassShift]) hashes.push_back(hash);
    if (hashes.size() == 3 * kSize) finish();
  }
}

void RowSketch::finish() {
  std::ranges::sort(hashes);
  std::vector<std::uint64_t> kept;
  for (const std::uint64_t class_bit : {std::uint64_t{0}, kClassBit}) {
    const std::span<const std::uint64_t> own = hashes_below(hashes, class_bit | ~kClassBit);
    kept.insert(kept.end(), own.data(), own.data() + std::min(own.size(), kSize));
    if (own.size() >= kSize) limits[class_bit >> kClassShift] = kept.back();
  }
  hashes = std::move(kept);
}

RowSketch RowSketch::without_labels() const {
  RowSketch result{columns, hashes};
  for (std::uint64_t& hash : result.hashes) hash &= ~kClassBit;
  result.finish();
  return result;
}

std::array<double, 2> RowSketch::shares_repeated_from(const RowSketch& earlier) const {
  std::array<double, 2> shares{};
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const std::uint64_t limit = std::min(limits[i], earlier.limits[i]);
    shares[i] = share_repeated(hashes_below(hashes, limit), hashes_below(earlier.hashes, limit));
  }
  return shares;
}

}  // namespace shoal
