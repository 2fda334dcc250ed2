#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "cluster/process_group.h"

// These functions bring a run's report and model from rank 0 to all ranks, with or without a shared file system. They
// are the last calls on a process group.

namespace shoal {

/// Writes or reads a model folder.
using FolderUse = std::function<void(const fs::path& folder)>;

/// Sends the result from rank 0. It calls `save` only if some rank wants the model, with a folder in `out` or, if that
/// is empty, among the temporary files.
void broadcast_result(const ProcessGroup& process_group, std::string_view report, const FolderUse& save,
                      const fs::path& out);

/// Receives the result on any other rank, and returns the report. `load` is empty if the model is not wanted. The
/// folder that it gets does not outlast the call.
std::string receive_result(const ProcessGroup& process_group, const FolderUse& load);

}  // namespace shoal
