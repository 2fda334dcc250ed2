#pragma once

#include "cli/arguments.h"
#include "cli/console.h"

namespace shoal::cli {

/// Carries out `shoal export --int8`: writes the smaller model, and reports what that has cost on any given rows.
void export_int8(const ExportCommand& command, Console& console);

}  // namespace shoal::cli
