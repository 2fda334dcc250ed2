#pragma once

#include "base/file.h"
#include "model/frozen_model.h"

// A model on disk. docs/formats.md describes it.

namespace shoal {

bool is_model_folder(const fs::path& folder);

/// Throws unless `folder` is free, or holds a model that `overwrite` allows to replace. Changes nothing.
void check_model_destination(const fs::path& folder, bool overwrite);

/// All or nothing.
void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite);

FrozenModel load_model(const fs::path& folder);

}  // namespace shoal
