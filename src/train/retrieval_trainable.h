#pragma once

#include "metrics/retrieval_metrics.h"
#include "prepare/training_data.h"
#include "train/builtin_trainable.h"
#include "train/retrieval_learner.h"

namespace shoal {

/// A two-tower model, as the training loop sees it. In validation, the outputs of a query are its top items.
class RetrievalTrainable final : public BuiltinTrainable {
 public:
  /// It borrows the data.
  RetrievalTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept,
                     const TrainingData& data);

  std::unique_ptr<Learner> make_learner(std::size_t replica) override;
  void measure(const Scored& scored, TaskMetrics& metrics) override;
  Metrics finish_measuring(TaskMetrics& metrics, const Hosts& hosts) override;

 private:
  RetrievalMetrics empty_metrics() const;

  const TrainingData& data_;
  RetrievalTask task_;
  RetrievalMetrics metrics_ = empty_metrics();
};

}  // namespace shoal
