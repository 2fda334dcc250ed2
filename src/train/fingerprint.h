#pragma once

#include "data/guesses.h"
#include "prepare/training_data.h"
#include "state/checkpoint.h"

namespace shoal {

/// Checks that a resumed or restarted run still has the same settings, columns, rows and model. Each is recorded when
/// it first becomes known, or taken from a checkpoint, and must then stay the same. Only rank 0 keeps the record.
///
/// Checkpoints store its keys, so their wording is part of that format.
class RunFingerprint {
 public:
  RunFingerprint() = default;
  explicit RunFingerprint(const Checkpoint& checkpoint);

  /// Each `require_` method throws an `InputError` that says what differs. Changed settings of an optimizer get only a
  /// warning.
  void require_settings(const TrainOptions& options, bool is_builtin, const Context& context);
  void require_columns(const Schema& schema, bool is_scaled);
  void require_rows(const TrainingData& data);
  /// A run that follows a stream records its options for columns, which it infers only once.
  void require_stream(const Json& column_settings) { require("stream", column_settings); }
  void require_module(const Json& description);

  /// Throws on the hosts whose module differs from the first host's. All hosts call it.
  static void require_same_module(const std::string& description, const Hosts& hosts);

  /// Returns whether the run was of a built-in model with the same kinds of optimizer, and the same answer from
  /// `resolve_rates`.
  bool has_rules_of(const TrainOptions& options, bool scales_rates) const;
  /// Returns whether the run's learning rates and wide optimizer are scaled to its columns. A new run takes `wanted`.
  bool resolve_rates(bool wanted);
  /// Returns the rules by which the run's columns got their roles. A new run takes `wanted`.
  GuessLevel resolve_guesses(GuessLevel wanted);
  /// Returns the revision of the rules that the run began under. A new run takes the latest.
  int resolve_revision();
  /// Returns what `auto` chose for the run, if anything.
  std::optional<AutoChoice> auto_choice() const;
  /// Records the choice of a new run, and revises the answer of `resolve_rates`, which came before it.
  void record_auto_choice(const AutoChoice& choice, bool scales_rates);
  /// Returns the scaler once the rows are known, because they must always be scaled alike.
  std::optional<Scaler> scaler() const;
  /// Returns any knots once the rows are known, because the slopes are learned for just those.
  std::optional<Knots::Values> knots() const;
  /// Once the rows are known, marks as unused just those parts of times that the run has left so.
  void restore_time_parts(Schema& schema) const;
  const Json& to_json() const { return json_; }

 private:
  void require(const char* part, const Json& present);

  Json json_ = Json::object();
  std::string source_;  ///< The folder of the checkpoint that the record came from.
};

}  // namespace shoal
