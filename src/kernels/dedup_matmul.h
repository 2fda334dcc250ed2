#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "kernels/matrix.h"

// A layer's product with the embeddings of a tile, made once for each distinct id. Most ids of a column repeat.

namespace shoal::kernels {

/// Says that a matrix starts with `count` vectors of `dim` in each row, and that those of a column with the same slot
/// are equal.
struct EmbeddingSlots {
  const std::uint32_t* slots = nullptr;  ///< [rows, count]
  std::size_t count = 0;
  std::size_t dim = 0;
};

class DedupMatmul {
 public:
  static constexpr std::size_t kColumnGrain = 16;

  /// Takes `a` apart. Returns the share of a plain product's work that is left.
  double find(ConstMatrix a, const EmbeddingSlots& embedded);
  /// out = a * transposed(b). The columns of `out` are a multiple of `kColumnGrain`.
  void multiply_transposed(ConstMatrix b, Matrix out);

  /// What the SIMD code gets.
  struct Work {
    std::size_t dim = 0;
    /// Where each field's vectors start, and the last one's end. Each has a multiple of `kAtOnce`.
    std::vector<std::uint32_t> starts;
    Buffer<float> vectors;
    Buffer<std::uint32_t> numbers;  ///< [rows, fields], into those.
    ConstMatrix others;             ///< The columns after the vectors.
    Buffer<float> weights;
    Buffer<float> products;
  };
  static constexpr std::size_t kAtOnce = 6;

 private:
  Work work_;
  Buffer<float> other_values_;
  Buffer<std::uint32_t> latest_;  ///< For each slot, one more than the number that it last got.
  Buffer<std::uint32_t> rows_;    ///< In which one field's vectors first come.
};

}  // namespace shoal::kernels
