#pragma once

#include <span>

#include "shoal/callback.h"
#include "shoal/context.h"
#include "shoal/options.h"
#include "train/executor.h"
#include "train/selector.h"
#include "train/snapshot_hooks.h"
#include "train/trainable.h"

namespace shoal {

class Follower;

/// The time and the network traffic that this process's steps have cost, including steps that had to be taken again.
struct TrainingCost {
  double began_at = 0;
  double first_step_at = 0;  ///< The time at which the first step ended.
  double last_step_at = 0;
  double validation_seconds = 0;  ///< The time spent on validation between the first step and the last.
  std::uint64_t rows_before = 0;  ///< The rows that were trained on before the run was resumed.
  std::uint64_t steps = 0;
  CounterValues counters;

  void fill(const Position& position, double started_at, TrainReport& report) const;
};

/// The one training loop. It runs in the supervisor and makes every decision: which steps the workers take, when to
/// validate, which model to keep, and when to stop.
class Loop {
 public:
  /// Sees the outputs, the labels and any weights and groups of each validation before the callbacks hear of it. They
  /// are then all in memory, and the labels are [rows, labels].
  using OutputsHook = std::function<void(kernels::ConstMatrix outputs, std::span<const float> labels,
                                         std::span<const float> weights, std::span<const std::uint64_t> groups)>;

  /// The loop's options, the sizes of the data, and the callbacks.
  struct Setup {
    LoopOptions options;
    std::size_t train_rows = 0;
    std::size_t valid_rows = 0;
    std::uint64_t epoch_batches = 0;  ///< An epoch has so many steps.
    std::span<Callback* const> callbacks;
    OutputsHook on_outputs;
    /// Without validation rows, keeps the model after each epoch, so that a run that fails has one to save.
    bool keep_each_epoch = false;
    bool saves_memory = false;
    /// This is called after each segment with the seconds that it took. The workers are idle meanwhile.
    std::function<void(const SegmentStats&, double seconds)> after_segment;
    /// If this is set, the run is one epoch of the rows that a stream brings, and `epoch_batches` does not apply.
    Follower* follower = nullptr;
  };

  /// The loop goes on from `position`. That and `cost` hold what was done even if `run` throws.
  Loop(Setup setup, Executor& executor, Trainable& trainable, SnapshotHooks& snapshot_hooks, const Context& context,
       Position& position, TrainingCost& cost);

  /// Trains until there is a reason to stop. Afterwards the best model has been kept, or the last if there are no
  /// validation rows.
  StopReason run();

 private:
  int epoch() const { return static_cast<int>(position_.history.size()) + 1; }
  bool awaits_validation() const;
  std::optional<StopReason> reason_to_stop() const;

  Schedule schedule() const;

  /// Takes a segment of steps. Returns false if a stream had no rows for it.
  bool train();
  /// Has the follower stage the next rows of its stream, and returns the number of batches.
  std::uint64_t stage(std::uint64_t most_batches);
  /// Publishes the model of a stream, if that is due.
  void publish(bool is_last);
  /// Validates, ends the epoch and calls the hooks, as far as each is due at this step.
  void run_due_actions();
  /// Ends an epoch that is under way, and the run.
  void close();
  void synchronize();
  /// Validates the model, and returns whether it is the best so far.
  bool validate();
  void warn_of_undefined(const Metrics& metrics, bool has_one_class) const;
  void end_epoch();
  void keep();
  bool callback_asks_to_stop() const;

  Setup setup_;
  Executor& executor_;
  Trainable& trainable_;
  SnapshotHooks& snapshot_hooks_;
  const Context& context_;
  Position& position_;
  TrainingCost& cost_;

  Heads heads_;
  Selector selector_;
  std::uint64_t epoch_batches_;
  int epochs_;
  std::uint64_t last_step_;
  std::uint64_t validate_every_;
  std::uint64_t patience_;

  CounterValues earlier_counters_;
  std::uint64_t earlier_evictions_;
  std::optional<std::uint64_t> synchronized_at_;
  std::optional<std::uint64_t> kept_at_;
  double epoch_seconds_ = 0;
  double idle_seconds_ = 0;  ///< The time spent on validation, or on waiting for a stream, since the last step.
};

}  // namespace shoal
