#pragma once

#include <vector>

#include "kernels/layers.h"
#include "operators/plan.h"
#include "operators/tile.h"

namespace shoal {

/// Zeroes the values that an `op::Dropout` drops in the current tile, and scales the others.
class DropoutMask {
 public:
  /// Makes the mask of the graph's node `dropout`. Without one, it drops nothing.
  DropoutMask(const Graph& graph, std::optional<std::size_t> dropout)
      : op_(dropout ? graph.nodes()[*dropout].as<op::Dropout>() : nullptr) {}

  /// Draws the tile's mask, which drops nothing outside of training.
  void draw(const Tile& tile) {
    row_seeds_.clear();
    if (op_ == nullptr || !tile.noise) return;
    const Random random = tile.noise->step.at(op_->stream);
    for (std::size_t row = 0; row < tile.rows(); ++row)
      row_seeds_.push_back(static_cast<std::uint32_t>(random.bits(tile.noise->places[row])));
  }
  void apply(kernels::Matrix values) const {
    if (!row_seeds_.empty()) kernels::dropout(values, row_seeds_.data(), probability());
  }
  /// Returns the factor of the values that are kept.
  float scale() const { return row_seeds_.empty() ? 1 : 1 / (1 - probability()); }

 private:
  float probability() const { return static_cast<float>(op_->probability); }

  const op::Dropout* op_;
  std::vector<std::uint32_t> row_seeds_;
};

}  // namespace shoal
