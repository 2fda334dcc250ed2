#pragma once

#include "base/file.h"
#include "model/frozen_model.h"

// A built-in model on disk.

namespace shoal {

/// All or nothing.
void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite);

FrozenModel load_model(const fs::path& folder);

}  // namespace shoal
