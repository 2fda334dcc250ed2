#pragma once

#include "base/process.h"

namespace shoal::python {

/// Makes a fork safe for the interpreter. The thread that forks does not hold the GIL.
ForkHooks python_fork_hooks();

}  // namespace shoal::python
