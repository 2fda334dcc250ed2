#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "kernels/matrix.h"

namespace shoal::kernels {

/// Tells a matrix product that each row of its input starts with `count` embeddings of `dim` values, and which of them
/// repeat. Embeddings of one field that have the same slot are equal.
struct EmbeddingSlots {
  const std::uint32_t* slots = nullptr;  ///< [rows, count]
  std::size_t count = 0;
  std::size_t dim = 0;
};

/// Multiplies a tile of embeddings by a layer's weights with one product for each distinct id of a field, instead of
/// one for each row. Most ids of a field repeat, so this saves much of the first layer's work. A field with few repeats
/// is multiplied row by row.
class DedupMatmul {
 public:
  static constexpr std::size_t kColumnGrain = 16;

  /// Finds the distinct embeddings of `a`, and returns the share of a plain product's work that is left.
  double find(ConstMatrix a, const EmbeddingSlots& embedded);
  /// Computes out = a * b for the `a` of the last `find`. The columns of `out` are a multiple of
  /// `kColumnGrain`.
  void multiply(ConstMatrix b, Matrix out);

  /// The distinct embeddings of a tile and the scratch memory for their products, as the SIMD code takes them.
  struct Work {
    std::size_t dim = 0;
    /// `starts` says where the vectors of each field that is deduplicated start, and where the last one's end. Each has
    /// a multiple of `kAtOnce`.
    std::vector<std::uint32_t> starts;
    Buffer<float> vectors;
    Buffer<std::uint32_t> numbers;     ///< This is [fields that are deduplicated, rows], and indexes `vectors`.
    ConstMatrix others;                ///< These are all other columns.
    std::vector<std::uint32_t> order;  ///< This has the columns of `a`, first those of the vectors and then the others.
    Buffer<float> weights;
    Buffer<float> products;
  };
  static constexpr std::size_t kAtOnce = 6;

 private:
  /// Numbers the distinct vectors of a field after those of the earlier ones, and returns how many there are.
  std::uint32_t number_vectors(const std::uint32_t* slots, std::size_t rows, std::size_t stride);
  void copy_others(ConstMatrix a, std::size_t embedded_columns);

  Work work_;
  std::vector<std::size_t> plain_fields_;  ///< These fields have too few repeats.
  Buffer<float> other_values_;
  Buffer<std::uint32_t> latest_;  ///< Each slot has one more than the number that it last got, counted over all fields.
  std::uint32_t numbered_ = 0;
  Buffer<std::uint32_t> rows_;  ///< These are the rows in which one field's vectors first occur.
};

}  // namespace shoal::kernels
