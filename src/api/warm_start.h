#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/column_widths.h"
#include "model/frozen_model.h"
#include "prepare/training_data.h"
#include "shoal/message.h"
#include "state/snapshot.h"

namespace shoal {

/// Loads the finished built-in model that `--warm-start` names, and gives a new run its options, preprocessing, weights
/// and optimizer state.
class WarmStart {
 public:
  /// Loads the model, and gives `options` its shape. An FM can become an FNN.
  explicit WarmStart(TrainOptions& options);

  const FrozenModel& model() const { return *model_; }

  /// Gives `options` the model's table settings, except those that they set themselves. Only the engine has a cap,
  /// admission and 16-bit rows, so a twin goes without them. It also warns of sizes that were named in vain.
  void take_table_settings(TrainOptions& options, bool is_builtin, const Context& context) const;

  /// Gives `sources`, which have the run's schema, what the model has fitted for the columns that are kept.
  void take_preprocessing(TrainingSources& sources, const ModelOptions& options, const Context& context) const;

  /// Works as the function `resolve_widths` does, but the ids that the model has keep their width.
  ColumnWidths resolve_widths(ColumnWidths given, const Schema& schema) const;

  /// Returns `blank`, which has the run's columns and network, with the model's weights and tables.
  std::shared_ptr<const FrozenModel> first_model(FrozenModel blank, std::uint64_t seed) const;

  /// Looks in the model's run folder for a checkpoint of it whose optimizers follow the same rules as those of
  /// `options`.
  void find_optimizer_state(const TrainOptions& options, bool scales_rates, const Context& context);

  /// Returns the result of `first_model` as the first snapshot of a run, with any optimizer state that was found.
  Snapshot take_snapshot(const std::shared_ptr<const FrozenModel>& first);

 private:
  void take_model_options(TrainOptions& options);

  std::string folder_;
  std::shared_ptr<const FrozenModel> model_;
  std::optional<Snapshot> state_;
  std::vector<Message> kept_sizes_;  ///< The model keeps these options, although the user has named their defaults.
};

}  // namespace shoal
