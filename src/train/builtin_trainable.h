#pragma once

#include <memory>

#include "base/atomic_files.h"
#include "base/key_index.h"
#include "model/frozen_model.h"
#include "prepare/label_statistics.h"
#include "prepare/row_store.h"
#include "strategy/exchange.h"
#include "train/captured_training.h"
#include "train/device_learner.h"
#include "train/trainable.h"

namespace shoal {

/// A built-in model such as DeepFM, or a captured module, as the training loop sees it. It adds the model's parts to
/// the exchange, makes a learner for each replica, and keeps and saves the best weights.
class BuiltinTrainable : public Trainable {
 public:
  /// The run's options, and the facts of the data and the workers that a built-in model depends on.
  struct Settings {
    const TrainOptions& options;
    std::span<const LabelStatistics> labels;  ///< The model starts by predicting their base rates.
    std::size_t threads = 1;                  ///< The threads that share a replica's rows.
    std::uint64_t epoch_steps = 1;
    /// If this is set, the workers of this host train on the GPUs from this number on.
    std::optional<std::size_t> first_device{};
    bool needs_forks = false;
    const RowStore* train_rows = nullptr;        ///< Each GPU is tested on the first of these.
    const CapturedTraining* captured = nullptr;  ///< This is set if the model is a captured module.
  };

  /// The best model of a run so far. It outlasts the trainable, which serves only one attempt.
  struct KeptModel {
    std::shared_ptr<const FrozenModel> model;
    std::unique_ptr<StagedPath> spool;  ///< The folder that holds the files of its tables until it is saved.
    /// Large statistics are written once, to this folder, and each model that is saved links to their file.
    std::unique_ptr<StagedPath> statistics_spool;
    std::shared_ptr<const TargetStatistics> spooled_statistics;
  };

  /// `blank` is the model without its weights and tables, which this adds to `exchange`.
  BuiltinTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept);

  /// Returns the model as it is before the first step, with a table row for each of the `keys` of each field, if any
  /// are given. If `warm` is set, its weights take the place of the initial ones.
  static FrozenModel initial_model(FrozenModel blank, const Settings& settings, std::span<const KeyIndex> keys,
                                   const FrozenModel* warm);

  bool must_synchronize() const override { return settings_.first_device.has_value(); }
  bool needs_forks() const override { return settings_.needs_forks; }
  std::string describe() const override { return settings_.captured != nullptr ? settings_.captured->description : ""; }
  Heads heads() const override { return blank_.heads; }
  void measure(const Scored& scored, TaskMetrics& metrics) override;
  std::unique_ptr<Learner> make_learner(std::size_t replica) override;
  void calibrate(const Heads& calibrated) override { kept_heads_ = calibrated; }
  /// Throws `DivergedError`, and leaves the model that was kept before, if a weight is not finite.
  void keep() override;
  void adopt(const fs::path& folder) override;
  void save(const fs::path& folder, bool overwrite) const override;

 protected:
  Exchange& exchange() const { return exchange_; }
  const FrozenModel& blank() const { return blank_; }

 private:
  /// Adds the model's parts. Each replica has `threads` that compute gradients, and each table at least `shards`.
  void add_model(Exchange& exchange, std::size_t threads, std::size_t shards) const;
  void check_device(DevicePlacement placement, LearnerSettings settings) const;
  std::vector<FrozenTable> freeze_tables();
  std::shared_ptr<const TargetStatistics> statistics_to_keep();

  Exchange& exchange_;
  FrozenModel blank_;
  Heads kept_heads_ = blank_.heads;  ///< The learners go on with the heads of `blank_`.
  Settings settings_;
  KeptModel& kept_;
  std::optional<AllGather> gather_;  ///< It serves batch normalization, and workers on GPUs.
};

}  // namespace shoal
