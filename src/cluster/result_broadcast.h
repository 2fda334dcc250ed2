#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "cluster/process_group.h"

// Brings a run's result from rank 0 to all ranks, with or without a file system that they share. These are the last
// calls on a process group.

namespace shoal {

/// Writes or reads a model folder.
using FolderUse = std::function<void(const fs::path& folder)>;

/// On rank 0. It calls `save` only if some rank wants the model, for a folder in `out` or, if that is empty, among the
/// temporary files.
void broadcast_result(const ProcessGroup& process_group, std::string_view report, const FolderUse& save,
                      const fs::path& out);

/// On the other ranks. Returns the report. `load` is empty if the model is not wanted, and its folder does not last.
std::string receive_result(const ProcessGroup& process_group, const FolderUse& load);

}  // namespace shoal
