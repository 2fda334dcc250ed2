#pragma once

#include <string>
#include <vector>

#include "data/guesses.h"
#include "data/schema.h"
#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// Gives each column of `source` the role that `options` name, or else the one that its name and first rows
/// suggest. There may be no label.
Schema infer_schema(const Source& source, const ColumnOptions& options, GuessLevel guesses = GuessLevel::kFull,
                    int revision = kRevision);

/// Returns the sample from which `infer_schema` guesses. Where the first dates of a column do not tell the day from the
/// month, the sample also has later ones.
Sample sample_for(const Source& source, const ColumnOptions& options, int revision = kRevision);

/// Infers the schema from a sample that `sample_for` gave.
Schema infer_schema(const Sample& sample, const ColumnOptions& options, GuessLevel guesses, int revision = kRevision);

/// Throws unless there is a label, and something to predict it from.
void check_trainable(const Schema& schema, std::string_view origin);

}  // namespace shoal
