#pragma once

#include "base/file.h"
#include "model/frozen_model.h"

// These functions save and load the folder of a built-in model.

namespace shoal {

/// The name of each file with a part of the tables is this, and then the part's number.
inline constexpr std::string_view kTablePartPrefix = "table-";

/// Saves atomically: the folder gets all of the model, or stays as it was.
void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite);

/// A large table is mapped, and its rows are checked when they are first used.
FrozenModel load_model(const fs::path& folder, bool with_updates = true);

/// Loads a model whose files have just been checked, such as a checkpoint's. Saving it links to the parts of a large
/// table, and does not read them.
FrozenModel load_checked_model(const fs::path& folder);

}  // namespace shoal
