#pragma once

#include <cstdint>
#include <vector>

#include "base/process.h"

namespace shoal::python {

/// Whether a forked child will run only the engine, or Python code too.
enum class ChildCode : std::uint8_t { kEngine, kPython };

/// Returns the kernel's ids of the Python threads besides this one. The caller holds the GIL.
std::vector<int> other_python_threads();

/// Makes a fork safe for the interpreter. The thread that forks must not hold the GIL.
///
/// A fork beside a thread that is inside a library such as OpenBLAS can hang the parent or the child. So the hooks take
/// the GIL and wait until every other Python thread has left its native call or sleeps. After `timeout` they throw.
ForkHooks python_fork_hooks(ChildCode code, double timeout);

}  // namespace shoal::python
