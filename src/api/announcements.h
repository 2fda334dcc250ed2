#pragma once

#include "base/hosts.h"
#include "cluster/placement.h"
#include "data/schema.h"
#include "model/heads.h"
#include "shoal/context.h"
#include "shoal/options.h"
#include "shoal/results.h"

// These functions write the lines in which a run tells the user its settings.

namespace shoal {

/// Says which flags `auto` chose. Unless the run `is_resumed`, it first says how each trial differed and ended.
void announce_choice(const AutoChoice& choice, bool is_resumed, const Context& context);
void announce_model(const TrainOptions& options, const Context& context);
/// Says which share of `--table-cap` each table has, if there are several.
void announce_table_caps(const TrainOptions& options, const Schema& schema, const Context& context);
/// Gives the slope and the shift of each label whose logit `--calibrate` has changed.
void announce_platt_scaling(const Heads& heads, const Context& context);
void announce_workers(const Placement& placement, const Hosts& hosts, bool warns, const Context& context);

}  // namespace shoal
