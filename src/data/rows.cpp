#include "data/rows.h"

#include <algorithm>

namespace shoal {

void Rows::resize(std::size_t rows) {
  labels.resize(rows);
  dense.resize(rows * dense_width);
  keys.resize(rows * key_width);
}

void Rows::append(const Rows& other) {
  labels.append(other.labels);
  dense.append(other.dense);
  keys.append(other.keys);
}

void Rows::append(Reader& message) {
  const std::span<const float> added = message.array<float>();
  dense.append(message.array<float>(added.size() * dense_width));
  keys.append(message.array<std::uint64_t>(added.size() * key_width));
  labels.append(added);
}

void Rows::gather(const Rows& source, std::span<const std::uint64_t> indices) {
  constexpr std::size_t kAhead = 6;
  dense_width = source.dense_width;
  key_width = source.key_width;
  resize(indices.size());
  for (std::size_t row = 0; row < indices.size(); ++row) {
    if (row + kAhead < indices.size()) {
      const std::uint64_t next = indices[row + kAhead];
      prefetch(&source.labels[next], sizeof(float));
      prefetch(source.dense.data() + next * dense_width, dense_width * sizeof(float));
      prefetch(source.keys.data() + next * key_width, key_width * sizeof(std::uint64_t));
    }
    copy_row(row, source, indices[row]);
  }
}

void Rows::copy_row(std::size_t to, const Rows& source, std::size_t from) {
  if (this == &source && to == from) return;
  labels[to] = source.labels[from];
  std::copy_n(source.dense.data() + from * dense_width, dense_width, dense.data() + to * dense_width);
  std::copy_n(source.keys.data() + from * key_width, key_width, keys.data() + to * key_width);
}

}  // namespace shoal
