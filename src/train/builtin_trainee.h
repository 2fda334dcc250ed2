#pragma once

#include <memory>

#include "model/frozen_model.h"
#include "strategy/shared_layers.h"
#include "strategy/shared_table.h"
#include "train/trainee.h"

namespace shoal {

/// A built-in model in training.
class BuiltinTrainee final : public Trainee {
 public:
  struct Settings {
    Optimizer optimizer;
    Optimizer sparse_optimizer;
    Precision precision = Precision::kFp32;
    std::uint64_t seed = 0;
    double positive_rate = 0.5;  ///< The model starts by predicting this.
  };

  /// `blank` is the model without its weights and table.
  BuiltinTrainee(const Group& group, FrozenModel blank, const Settings& settings);

  /// The model as it is before the first step, with a table row for each of `keys`.
  std::shared_ptr<const FrozenModel> initial_model(std::span<const std::uint64_t> keys);

  std::unique_ptr<Learner> make_learner(std::size_t lane) override;
  /// Throws `DivergedError`, and keeps the model before, if a weight is not finite.
  void keep() override;
  void save(const fs::path& folder, bool overwrite) const override;
  /// Null before the first `keep`.
  std::shared_ptr<const FrozenModel> kept() const { return kept_; }

 private:
  class LaneLearner;

  const Group& group_;
  FrozenModel blank_;
  Precision precision_;
  Random dropout_;
  SharedLayers layers_;
  SharedTable table_;
  std::shared_ptr<const FrozenModel> kept_;
};

}  // namespace shoal
