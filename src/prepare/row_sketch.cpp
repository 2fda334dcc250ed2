#include "prepare/row_sketch.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"
#include "base/random.h"
#include "data/names.h"

namespace shoal {
namespace {

/// One value of a row that a sketch hashes, with the salt that tells it from the others.
struct HashedValue {
  std::size_t index;
  std::uint64_t salt;
};

std::uint64_t hash_of_numbers(const float* row, std::span<const HashedValue> values) {
  std::uint64_t hash = 0;
  for (const auto& [index, salt] : values)
    hash += mix(salt + (std::isnan(row[index]) ? UINT32_MAX : std::bit_cast<std::uint32_t>(row[index])));
  return hash;
}

}  // namespace

RowSketch RowSketch::of(const Schema& schema) {
  // A joined table may be newer in a later run, and would then disguise the same row.
  const auto is_of_data = [](const Column& column) {
    return column.origin == Column::Origin::kFile || column.origin == Column::Origin::kFolder;
  };
  RowSketch sketch{schema.label_names()};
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
  const std::vector<HashedValue> labels = among(schema.label_names());
  const std::vector<HashedValue> dense = among(schema.names(Role::kDense));
  const std::vector<HashedValue> ids = among(single_ids);
  if (labels.size() + dense.size() + ids.size() < columns.size()) return {};
  return [labels, dense, ids](const Rows& rows) {
    std::vector<std::uint64_t> result(rows.size());
    for (std::size_t row = 0; row < result.size(); ++row) {
      std::uint64_t hash = hash_of_numbers(rows.labels_of(row).data(), labels) +
                           hash_of_numbers(rows.dense.data() + row * rows.dense_width, dense);
      for (const auto& [index, salt] : ids) hash += rows.keys[row * rows.key_width + index] * (salt | 1U);
      result[row] = mix(hash);
    }
    return result;
  };
}

void RowSketch::add(std::span<const std::uint64_t> more) {
  for (const std::uint64_t hash : more) {
    if (hash <= threshold) hashes.push_back(hash);
    if (hashes.size() == 2 * kSize) finish();
  }
}

void RowSketch::finish() {
  std::ranges::sort(hashes);
  hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
  if (hashes.size() < kSize) return;
  hashes.resize(kSize);
  threshold = hashes.back();
}

double RowSketch::share_in(const RowSketch& other) const {
  const auto comparable = std::ranges::upper_bound(hashes, other.threshold);
  const auto shared = std::count_if(hashes.begin(), comparable,
                                    [&](std::uint64_t hash) { return std::ranges::binary_search(other.hashes, hash); });
  return shared == 0 ? 0 : static_cast<double>(shared) / static_cast<double>(comparable - hashes.begin());
}

}  // namespace shoal
