#include "prepare/digest.h"

#include "base/float_bits.h"
#include "base/random.h"
#include "data/padding.h"

namespace shoal {
namespace {

/// Returns a checksum for each label, the weight, each dense column, each single key and each list. A list counts as if
/// it were padded to its `most_ids`.
std::vector<std::uint64_t> sums_of(const Rows& rows, std::uint64_t first, std::span<const std::size_t> most_ids) {
  std::vector<std::uint64_t> sums(rows.label_width + 1 + rows.dense_width + rows.key_width + rows.list_width);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::uint64_t place = mix(first + row + 1);
    std::uint64_t* sum = sums.data();
    for (const float label : rows.labels_of(row)) *sum++ += mix(place ^ bits_of(label));
    *sum++ += rows.weighted ? mix(place ^ bits_of(rows.weights[row])) : 0;
    for (std::size_t i = 0; i < rows.dense_width; ++i)
      *sum++ += mix(place ^ bits_of(rows.dense[row * rows.dense_width + i]));
    for (std::size_t i = 0; i < rows.key_width; ++i) *sum++ += mix(place ^ rows.keys[row * rows.key_width + i]);
    for (std::size_t i = 0; i < rows.list_width; ++i) {
      for (const std::uint64_t key : rows.list(row, i)) *sum += mix(place ^ key);
      *sum++ += (most_ids[i] - rows.list(row, i).size()) * mix(place ^ kPadding);
    }
  }
  return sums;
}

}  // namespace

void add_to_digest(const HostRows& host_rows, std::uint64_t rows_before, const Schema& schema,
                   const PassContext& passes, Digest& digest) {
  std::vector<std::size_t> most_ids;
  for (const Column& column : schema.columns) {
    if (column.role == Role::kMulti) most_ids.push_back(column.most_ids());
  }
  std::vector<std::uint64_t> total = sums_of(Rows(host_rows.rows.shape()), 0, most_ids);
  scan(host_rows.rows, passes, [&](const Rows& piece, std::size_t first) {
    return [&total, sums = sums_of(piece, rows_before + host_rows.first + first, most_ids)] {
      std::transform(sums.begin(), sums.end(), total.begin(), total.begin(), std::plus());
    };
  });
  total = passes.hosts.sum(total);
  for (std::size_t i = 0; i < schema.labels.size(); ++i) digest[schema.labels[i].name] += total[i];
  const std::size_t weight = host_rows.rows.shape().label_width;
  std::size_t next = weight + 1;
  for (const Column& column : schema.columns) {
    if (column.role == Role::kWeight) digest[column.name] += total[weight];
    if (column.role == Role::kDense) digest[column.name] += total[next++];
  }
  for (const Field& field : schema.fields()) {
    const std::size_t first = field.is_list() ? total.size() - most_ids.size() : next;
    digest[schema.columns[field.column].name] += total[first + field.index];
  }
}

}  // namespace shoal
