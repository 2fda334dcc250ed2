#pragma once

#include "base/hosts.h"
#include "cluster/placement.h"
#include "data/schema.h"
#include "model/heads.h"
#include "options/settings.h"
#include "shoal/context.h"
#include "shoal/results.h"

// The checks of a run's options that involve several of them, and how the run announces its options to the user.

namespace shoal {

/// Throws an `InputError` if an option is wrong, and otherwise returns the options with their defaults filled in.
/// In place of `auto` they name the model that it trains, or leave that to a warm start.
TrainOptions resolve_options(TrainOptions options, bool has_valid_source);
/// Does that for the optimizers alone.
void resolve_optimizers(TrainOptions& options);

/// Says which flags `auto` chose and, `with_trials`, how each trial differed and ended.
void announce_choice(const AutoChoice& choice, bool with_trials, const Context& context);
void announce_model(const TrainOptions& options, const Context& context);
/// Says which share of `--table-cap` each table has, if there are several.
void announce_table_caps(const TrainOptions& options, const Schema& schema, const Context& context);
/// Says for each label whose logit `--calibrate` has changed what it has fitted.
void announce_platt_scaling(const Heads& heads, const Context& context);
void announce_workers(const Placement& placement, const Hosts& hosts, bool warns, const Context& context);

}  // namespace shoal
