#pragma once

#include "base/file.h"
#include "model/frozen_model.h"

// An *update* is a file in a model's folder with newer weights: all dense parameters, and some table rows. Updates are
// numbered from 1, and each names the checksum of the one before it. docs/reference/formats.md describes them.

namespace shoal {

/// Adds the next update to a folder that is at `version`, atomically, and advances that. Each of the `tables` has one
/// part. Returns the size of the file.
std::uint64_t write_update(const fs::path& folder, ModelVersion& version, const Network& network,
                           std::span<const float> weights, std::span<const FrozenTable> tables);

bool has_next_update(const fs::path& folder, const ModelVersion& version);

/// Applies the next update to a model that was loaded from the folder. If that throws, the model is as it was.
void apply_next_update(const fs::path& folder, FrozenModel& model);

/// Applies all updates to a model that has none yet, and throws if one in the middle is missing.
void apply_all_updates(const fs::path& folder, FrozenModel& model);

}  // namespace shoal
