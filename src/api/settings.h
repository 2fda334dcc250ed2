#pragma once

#include "base/hosts.h"
#include "cluster/placement.h"
#include "shoal/context.h"
#include "train/report_json.h"

// A run's options: checked, compared between ranks, and told to the user.

namespace shoal {

/// Throws if one is wrong, and returns them with the defaults filled in.
TrainOptions resolve_options(TrainOptions options, bool has_valid_source);

/// What all ranks must agree on. The data is compared when it is read, because its paths may differ.
Json common_settings(const TrainOptions& options, bool is_builtin, bool has_valid_source);

/// The same for runs that would prepare the same rows from the same sources.
std::string data_key(const TrainOptions& options);

void announce_model(const TrainOptions& options, const Context& context);
void announce_workers(const Placement& placement, const Hosts& hosts, bool warns, const Context& context);

}  // namespace shoal
