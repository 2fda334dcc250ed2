#pragma once

#include <span>

#include "shoal/callback.h"
#include "shoal/context.h"
#include "shoal/options.h"
#include "train/team.h"
#include "train/trainee.h"

namespace shoal {

void check(const LoopOptions& options);

/// The one training loop. It runs on the supervisor, and decides everything: the workers take the steps and
/// score the validation rows that it asks for.
class Loop {
 public:
  /// Sees the outputs and labels of each validation before the callbacks hear of it.
  using OutputsHook = std::function<void(kernels::ConstMatrix outputs, std::span<const float> labels)>;

  struct Setup {
    LoopOptions options;
    std::size_t train_rows = 0;
    std::span<const float> valid_labels;
    std::span<Callback* const> callbacks;
    double started_at = 0;  ///< What `seconds_to_first_step` counts from.
    OutputsHook on_outputs;
    /// Without validation rows, keeps the model after each epoch, so that a run that fails has one to save.
    bool keep_each_epoch = false;
  };

  /// It keeps `report` up to date as it goes, so that holds what was done even if `run` throws.
  Loop(Setup setup, Team& team, Trainee& trainee, const Context& context, TrainReport& report);

  /// Afterwards the trainee has kept the best model, or the last if there are no validation rows.
  void run();

 private:
  void run_epoch(int epoch);
  /// Takes up to `batches` steps, and adds them to `record`, whose loss is still a sum.
  void train(std::uint64_t first_batch, std::uint64_t batches, EpochRecord& record);
  Metrics validate(int epoch);
  bool callback_asks_to_stop() const;
  void stop(StopReason reason);

  Setup setup_;
  Team& team_;
  Trainee& trainee_;
  const Context& context_;
  TrainReport& report_;

  std::uint64_t epoch_batches_;
  int epochs_;
  std::uint64_t last_step_;
  std::uint64_t validate_every_;
  std::uint64_t patience_;

  bool stopped_ = false;
  std::uint64_t validations_since_best_ = 0;
  std::uint64_t rows_trained_ = 0;
  double epoch_seconds_ = 0;
  double steps_began_at_ = 0;
  double validation_seconds_ = 0;
};

}  // namespace shoal
