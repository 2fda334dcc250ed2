#pragma once

#include "prepare/training_data.h"

namespace shoal {

/// Gives the chance with which each of a run's rows is drawn.
struct SubsampleShares {
  double train = 1;
  double valid = 1;
  bool keeps_groups_whole = false;  ///< Rows that have their groups are drawn by those.
};

/// Draws each row at random, and returns those drawn, in their order, as the data of a run on one host. They are the
/// same for any seed, and however the rows are divided. All hosts call it, and the first gets all of them.
SplitData subsample(const SplitData& split, const SubsampleShares& shares, const PassContext& passes);

inline SplitData copy_of(const SplitData& split, const PassContext& passes) { return subsample(split, {}, passes); }

}  // namespace shoal
