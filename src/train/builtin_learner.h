#pragma once

#include <memory>

#include "model/frozen_model.h"
#include "strategy/exchange.h"
#include "train/trainable.h"

namespace shoal {

struct LearnerSettings {
  Precision precision = Precision::kFp32;
  std::uint64_t seed = 0;
  std::size_t threads = 1;  ///< That share the replica's rows.
  float logit_offset = 0;
  const AllGather* batch_sums = nullptr;  ///< For batch normalization, if other replicas share the batch.
};

/// One replica's steps with the built-in model whose parts are in `exchange`. It borrows `model`.
std::unique_ptr<Learner> make_builtin_learner(Exchange& exchange, std::size_t replica, const FrozenModel& model,
                                              const LearnerSettings& settings);

}  // namespace shoal
