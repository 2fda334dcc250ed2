#pragma once

#include "prepare/training_data.h"

namespace shoal {

/// Says which part of a run's rows a sample has.
struct SampleShares {
  double train = 1;
  double valid = 1;
  bool keeps_groups_whole = false;  ///< Rows that have their groups are drawn by those.
};

/// Returns a copy of a fixed sample of the rows, in their order, as the data of a run on one host. The sample is the
/// same however the rows are divided. All hosts call it, and the first gets all of it.
SplitData sample_of(const SplitData& split, const SampleShares& shares, const PassContext& passes);

}  // namespace shoal
