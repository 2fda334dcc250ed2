#pragma once

#include <memory>

namespace shoal {

/// What an interpreter keeps for the calling worker's thread. The executor frees it when the worker ends. That cannot
/// wait for the thread's own end, when some C++ libraries have already cleared the interpreter's thread-local values.
inline thread_local std::shared_ptr<void> interpreter_state;

}  // namespace shoal
