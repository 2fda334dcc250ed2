#pragma once

#include <memory>

#include "model/frozen_model.h"
#include "strategy/exchange.h"
#include "train/trainable.h"

namespace shoal {

/// A built-in model in training.
class BuiltinTrainable final : public Trainable {
 public:
  struct Settings {
    const TrainOptions& options;
    double positive_rate = 0.5;  ///< The model starts by predicting this.
    std::size_t threads = 1;     ///< That share a replica's rows.
  };

  /// The result of a run. It outlasts the trainable, which serves only one attempt.
  struct KeptModel {
    std::shared_ptr<const FrozenModel> model;
    std::unique_ptr<StagedPath> spool;  ///< Holds the files of its table until it is saved.
  };

  /// `blank` is the model without its weights and table. Adds those to `exchange`.
  BuiltinTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept);

  /// The model as it is before the first step, with a table row for each of `keys`, which are distinct.
  /// Those of a `warm` model, if there is one, take the place of the weights that it has.
  static FrozenModel initial_model(FrozenModel blank, const Settings& settings, std::span<const std::uint64_t> keys,
                                   const FrozenModel* warm);

  Scale scale() const override { return scale_of(blank_.link); }
  std::unique_ptr<Learner> make_learner(std::size_t replica) override;
  /// Throws `DivergedError`, and keeps the model before, if a weight is not finite.
  void keep() override;
  void adopt(const fs::path& folder) override;
  void save(const fs::path& folder, bool overwrite) const override;

 private:
  FrozenTable freeze_table();

  Exchange& exchange_;
  FrozenModel blank_;
  Settings settings_;
  KeptModel& kept_;
  std::optional<AllGather> batch_sums_;
};

}  // namespace shoal
