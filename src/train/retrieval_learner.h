#pragma once

#include "comm/all_gather.h"
#include "kernels/top_k.h"
#include "model/tower.h"
#include "prepare/training_data.h"
#include "strategy/exchange.h"
#include "train/trainable.h"

namespace shoal {

/// What all learners of a two-tower model share on one host. It is made before the workers start, and must not move.
struct RetrievalTask {
  /// In validation, the outputs of a query have the bits of the numbers of its top items, and then these.
  static constexpr std::uint32_t kNoItem = 0x7F000000;

  /// It borrows all its arguments.
  RetrievalTask(const ReplicaGroup& group, const FrozenModel& blank, const TrainingData& data,
                const TrainOptions& train_options, std::size_t replica_threads);

  const FrozenModel& model;
  const RetrievalData& retrieval;
  const TrainOptions& options;
  std::size_t threads;
  double train_rows;
  Tower user_tower;
  Tower item_tower;
  Rows items;                    ///< These are the rows of the catalogue, preprocessed.
  kernels::Panels item_vectors;  ///< The replicas fill these in before they score.
  AllGather gather;
};

/// Makes the learner of one replica, which borrows the task.
std::unique_ptr<Learner> make_retrieval_learner(Exchange& exchange, std::size_t replica, const RetrievalTask& task);

}  // namespace shoal
