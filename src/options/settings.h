#pragma once

#include <set>
#include <string>

#include "options/option.h"

// What follows from the table for a whole set of options: their check, and the settings that are stored and compared.
// Without `is_builtin`, the options that only the engine's built-in models have are left out.

namespace shoal {

/// Throws an `InputError` for the first option whose value is not among those that the table allows.
void check_values(const TrainOptions& options);
/// Checks the values of one part of the options, such as `&TrainOptions::text`.
template <typename Part>
void check_values(Part TrainOptions::*part, const Part& values) {
  TrainOptions whole;
  whole.*part = values;
  check_values(whole);
}

/// Returns whether the user gave the flag, even if with its default.
bool was_given(const TrainOptions& options, std::string_view flag);
/// Returns the flags of the options that the user gave, or that do not hold their defaults.
std::set<std::string> given_or_changed_flags(const TrainOptions& options);

/// Returns an option's value in one form for all ways to write it, so that the task "binary,binary" is "binary".
Json comparable_value(const Option& option, const TrainOptions& options);

/// Returns the settings that repeat a run, for its record. The model's own options are in its manifest instead.
Json stored_settings(const TrainOptions& options, bool is_builtin);

/// Returns the settings that a resumed run must match, by the names under which checkpoints store them.
Json settings_fixed_on_resume(const TrainOptions& options, bool is_builtin);

/// Returns the settings that all ranks must agree on. The data is compared when it is read, because its paths may
/// differ.
Json settings_of_all_ranks(const TrainOptions& options, bool is_builtin, bool has_valid_source);

/// Returns a text that is the same for runs that would prepare the same rows from the same sources.
std::string data_key(const TrainOptions& options);

/// Throws an `InputError` if an option is set that only the engine's built-in models have. `model` names what trains.
void refuse_engine_options(const TrainOptions& options, std::string_view model);

/// Convert a model's options to and from their entry in its manifest.
Json to_json(const ModelOptions& options);
ModelOptions model_from_json(const Json& json);

/// Returns what a model stores for a warm start to inherit, besides its `ModelOptions`: the options that decided which
/// ids got rows in its table, and those of averaging and decay, unless they have their defaults.
Json inheritable_settings(const TrainOptions& options);
/// Returns options with those settings, and with defaults elsewhere. `settings` may also be the record of a run.
TrainOptions with_inheritable_settings(const Json& settings);

}  // namespace shoal
