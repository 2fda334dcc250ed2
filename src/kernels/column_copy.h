#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/matrix.h"

namespace shoal::kernels {

/// Copies the same columns of each row from one matrix to another. The columns are cut once into pieces of a few fixed
/// widths, so that each piece takes a load and a store, and no branch.
class ColumnCopy {
 public:
  /// A column of the source, and the column of the target that gets it.
  struct Move {
    std::uint32_t from = 0;
    std::uint32_t to = 0;
  };

  /// The pieces of one width, each given by its first move.
  struct Pieces {
    std::vector<Move> runs;     ///< These copy neighbouring columns.
    std::vector<Move> repeats;  ///< These copy one column to neighbouring ones.
  };
  static constexpr std::array<std::size_t, 4> kWidths = {16, 8, 4, 1};

  /// The `moves` are in the order of their targets, which differ.
  explicit ColumnCopy(std::span<const Move> moves);

  /// Leaves the other columns of `target` as they are.
  void forward(ConstMatrix source, Matrix target) const;
  /// Adds to `source_gradient`.
  void backward(ConstMatrix target_gradient, Matrix source_gradient) const;

 private:
  std::array<Pieces, kWidths.size()> pieces_;
};

}  // namespace shoal::kernels
