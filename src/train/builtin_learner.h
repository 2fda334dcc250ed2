#pragma once

#include <memory>

#include "model/frozen_model.h"
#include "strategy/exchange.h"
#include "train/trainee.h"

namespace shoal {

struct LearnerSettings {
  Precision precision = Precision::kFp32;
  std::uint64_t seed = 0;
  std::size_t threads = 1;  ///< That share the lane's rows.
  float logit_offset = 0;
  const AllGather* batch_sums = nullptr;  ///< For batch normalization, if other lanes share the batch.
};

/// One lane's steps with the built-in model whose parts are in `exchange`. It borrows `model`.
std::unique_ptr<Learner> make_builtin_learner(Exchange& exchange, std::size_t lane, const FrozenModel& model,
                                              const LearnerSettings& settings);

}  // namespace shoal
