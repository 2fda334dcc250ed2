#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/frozen_model.h"
#include "state/parameter_store.h"

namespace shoal {

/// What the engine needs to train a captured module: its first weights, and how each of them is updated.
struct CapturedTraining {
  /// Says how some weights are updated.
  struct Update {
    double l2 = 0;  ///< This times their squares is added to the loss.
    /// If this is set, plain SGD at this rate takes the optimizer's place, with no schedule and no clipping. A rate of
    /// 0 freezes the weights.
    std::optional<double> rate;
  };

  OptimizerStack layer_optimizers(const TrainOptions& options) const;
  std::vector<TableSpec> table_specs(const TrainOptions& options) const;

  std::shared_ptr<const FrozenModel> first;
  std::map<std::string, Update> layers;  ///< Each parameter of the graph has one, by its name.
  /// Each table has the updates of a row, with the column at which each begins.
  std::vector<std::vector<std::pair<std::size_t, Update>>> tables;
  std::string description;  ///< This is what `Trainable::describe` returns.
};

/// The results of one pass of a model over some rows, for a comparison with the module that it was captured from.
struct TrialPass {
  std::vector<float> outputs;
  FrozenModel gradients;  ///< It has the gradients in place of the weights, and only the table rows that were read.
};

/// Runs a model over the rows as one batch, without dropout. It is also run backward if there are `output_gradients`.
TrialPass run_trial_pass(const FrozenModel& model, const Rows& rows, bool is_training,
                         std::span<const float> output_gradients);

}  // namespace shoal
