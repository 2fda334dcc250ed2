#pragma once

#include "prepare/training_data.h"

namespace shoal {

/// Prepares rows as a run does whose options are all settled.
inline TrainingData prepare_all(const TrainingSources& sources, const TrainOptions& options,
                                const PassContext& passes) {
  return preprocess(read_and_split(sources, options, passes), sources, options, passes);
}

}  // namespace shoal
