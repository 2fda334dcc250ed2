#pragma once

#include "model/heads.h"

// The listwise loss is the cross-entropy of a softmax over each group's outputs. These functions take rows in which
// those of a group lie together.

namespace shoal {

/// Returns the rows of the groups that begin in `range`. So ranges that follow one another still do.
inline Range whole_groups(const Rows& rows, Range range) {
  const auto next_start = [&](std::size_t row) {
    while (row > 0 && row < rows.size() && rows.groups[row] == rows.groups[row - 1]) ++row;
    return row;
  };
  return {next_start(range.begin), next_start(range.end)};
}

/// Does what `add_losses` does for a `range` of whole groups, with each label's listwise loss and `pointwise_weight`
/// times its usual one. A multi-class label has only its usual loss.
void add_listwise_losses(const Heads& heads, const Rows& rows, Range range, const float* outputs,
                         float pointwise_weight, float factor, double& loss, float* gradients);

}  // namespace shoal
