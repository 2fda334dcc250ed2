#pragma once

#include "cli/arguments.h"
#include "cli/console.h"

namespace shoal::cli {

void execute(const TuneCommand& command, Console& console);

}  // namespace shoal::cli
