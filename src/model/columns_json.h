#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "base/safetensors.h"
#include "prepare/preprocessor.h"

// These functions write and read the part of a model's manifest that turns raw rows into inputs.
// docs/reference/formats.md describes it.

namespace shoal {

using Json = nlohmann::ordered_json;

/// Adds the labels to `json`. One plain label needs only its words: its column has the role, and the model's options
/// tell its task.
void labels_to_json(const std::vector<Label>& labels, Json& json);

/// Describes the columns and their preprocessing. The ids of the vocabularies are added to `tensors`, which borrow
/// them.
Json columns_to_json(const Schema& schema, const Preprocessor& preprocessor, std::vector<TensorView>& tensors);

/// Reads what `columns_to_json` wrote. `ids` is the file of its tensors, if there were any.
std::pair<Schema, Preprocessor> columns_from_json(const Json& json, const SafetensorsFile* ids);

}  // namespace shoal
