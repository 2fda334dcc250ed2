#pragma once

#include "data/guesses.h"
#include "prepare/training_data.h"
#include "state/checkpoint.h"

namespace shoal {

/// What makes a run the run that it is: its settings, its columns, its rows and its model. Each is noted when it first
/// becomes known, or taken from a checkpoint, and must then stay the same. Only rank 0 keeps it.
/// Checkpoints store its keys, so their wording is part of that format.
class RunFingerprint {
 public:
  RunFingerprint() = default;
  explicit RunFingerprint(const Checkpoint& checkpoint);

  /// Each throws an `InputError` that says what differs. Changed settings of an optimizer get only a warning.
  void require_settings(const TrainOptions& options, bool is_builtin, const Context& context);
  void require_columns(const Schema& schema, bool is_scaled);
  void require_rows(const TrainingData& data);
  void require_module(const Json& description);

  /// On several hosts, all call it. It throws on those whose module is not the first host's.
  static void require_same_module(const std::string& description, const Hosts& hosts);

  /// Whether it is of a built-in model with the same kinds of optimizer, and the same answer from `resolve_rates`.
  bool has_rules_of(const TrainOptions& options, bool suits_rates) const;
  /// Whether the run's rates and wide optimizer are made to suit its columns. A new run takes `wanted`.
  bool resolve_rates(bool wanted);
  /// Those by which the run's columns have their roles. A new run takes `wanted`.
  GuessLevel resolve_guesses(GuessLevel wanted);
  /// The revision of the rules that the run began under. A new run takes the latest.
  int resolve_revision();
  /// Set once the rows are known. They must always be scaled alike.
  std::optional<Scaler> scaler() const;
  const Json& to_json() const { return json_; }

 private:
  void require(const char* part, const Json& present);

  Json json_ = Json::object();
  std::string source_;  ///< The checkpoint's folder.
};

}  // namespace shoal
