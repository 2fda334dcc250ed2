#pragma once

#include <set>
#include <string>

#include "data/schema.h"
#include "shoal/context.h"
#include "shoal/options.h"

namespace shoal {

/// Makes the task and the model of retrieval follow each other, and throws if they contradict each other or the
/// columns.
void resolve_retrieval_model(TrainOptions& options);

/// Gives a run for retrieval its own defaults where the flags are not among those `given`, and throws if it has an
/// option that only rows with labels can use. `of_tables` is the tables' optimizer as the user gave it.
void resolve_retrieval(TrainOptions& options, const std::set<std::string>& given, OptimizerOptions of_tables,
                       bool has_valid_source);

/// Warns of the `given` flags that are for layers which the towers do not have.
void warn_of_flags_without_layers(const TrainOptions& options, const std::set<std::string>& given, const Schema& schema,
                                  const Context& context);

}  // namespace shoal
