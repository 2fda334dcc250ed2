#pragma once

#include <memory>

#include "model/frozen_model.h"
#include "strategy/exchange.h"
#include "train/trainable.h"

namespace shoal {

/// The settings with which one replica trains a built-in model.
struct LearnerSettings {
  Precision precision = Precision::kFp32;
  std::uint64_t seed = 0;
  std::size_t threads = 1;  ///< The threads that share the replica's rows.
  float logit_offset = 0;
  /// Gathers the sums of batch normalization, if other replicas share the batch.
  const AllGather* batch_sums = nullptr;
  bool listwise = false;  ///< If this is set, the rows of each batch are whole groups, one after another.
  float pointwise_weight = 0;
  bool has_average = false;  ///< If this is set, rows are scored with the moving average of the weights.
};

/// Makes one replica's learner for the built-in model whose parts are in `exchange`. The learner borrows `model`.
std::unique_ptr<Learner> make_builtin_learner(Exchange& exchange, std::size_t replica, const FrozenModel& model,
                                              const LearnerSettings& settings);

}  // namespace shoal
