#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "api/flag_values.h"

// The rules by which `auto` proposes options for some data, and the bounds of the trials that decide among them.

namespace shoal {

/// A trial trains for at most so many epochs.
constexpr int kTrialEpochs = 4;
/// Trials take a sample of the rows that would have more cells than these under the widest candidate.
constexpr double kMostTrialCells = 40e6;
constexpr double kMostTrialValidationCells = 6e6;
/// With fewer training or validation rows, chance would decide among trials, so there are none.
constexpr std::uint64_t kLeastTrialRows = 500;
/// A candidate replaces a simpler one only if their losses differ by more than this share.
constexpr double kLeastTrialGain = 0.001;

/// All that the rules know of a run.
struct AutoFacts {
  std::size_t numbers = 0;     ///< The dense columns that are no elements of a vector.
  std::size_t fields = 0;      ///< The fields of ids, lists included.
  std::size_t single_ids = 0;  ///< The fields that have one id in a row.
  std::uint64_t train_rows = 0;
  std::uint64_t valid_rows = 0;
  /// Of a binary label, the rows of its rarer class, which limit what can be learned and measured. Any other label has
  /// all its rows here, and several labels have the most of any.
  double rare_train_rows = 0;
  double rare_valid_rows = 0;
  std::uint64_t batch_size = 0;
  bool is_progressive = false;
  bool ranks = false;
  bool has_binary_label = false;
  double usual_table_rate = 0;  ///< A DeepFM has this learning rate and the next by default, on these fields.
  double usual_wide_rate = 0;
  std::set<std::string> given;  ///< The user has set these flags. They are kept, whatever a candidate says.
};

/// Returns the sets of flags that are worth a trial, the simplest first. A single one needs no trial.
std::vector<FlagValues> auto_candidates(const AutoFacts& facts);

}  // namespace shoal
