#pragma once

#include "metrics/moving_window.h"
#include "prepare/stream_rows.h"
#include "train/drift_monitor.h"
#include "train/publisher.h"
#include "train/staged_rows.h"

namespace shoal {

/// Does the training loop's work that is particular to a stream, for one attempt: it stages the rows that arrive,
/// watches how the model does on them, and publishes it.
class Follower {
 public:
  /// Make it before the workers start. It borrows all its arguments. The `model` needs no weights.
  Follower(const TrainOptions& options, StreamRows& rows, const FrozenModel& model, Exchange& exchange,
           Publisher::SaveWhole save_whole, const Context& context);

  const StagedRows& staged() const { return staged_; }
  bool has_ended() const { return rows_.has_ended(); }

  /// Stages up to so many batches for the next segment, and returns their number. If no rows have arrived, it returns
  /// 0 after a short wait.
  std::uint64_t stage(std::uint64_t most_batches);
  /// Notes that so many of the staged rows have been trained on, with each label's histogram of them. They bring the
  /// run to `total` rows.
  void advance(std::uint64_t rows, const std::vector<Histogram>& histograms, std::uint64_t total);

  /// Returns whether there are steps to publish, and either their time has come or `is_last`.
  bool is_publication_due(bool is_last) const;
  /// The replicas must be in step.
  Publication publish(std::uint64_t step, std::uint64_t total);

 private:
  StreamRows& rows_;
  Exchange& exchange_;
  std::uint64_t batch_size_;
  double publish_seconds_;
  StagedRows staged_;
  MovingWindow window_;
  DriftMonitor drift_;
  Publisher publisher_;
  Rows segment_rows_;
  bool has_changes_ = false;
  double publish_at_ = 0;
};

}  // namespace shoal
