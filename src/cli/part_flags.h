#pragma once

#include "cli/arguments.h"
#include "cli/flags.h"

// These functions declare and check the flags by which `predict` and `recommend` run on several hosts.

namespace shoal::cli {

void add_part_flags(const Flags& flags, ScoringCommand& command);

/// Notes what each part on Ray is to be given, once the `arguments` have been parsed.
void resolve_parts(ScoringCommand& command, const Names& arguments);

}  // namespace shoal::cli
