#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/schema.h"
#include "prepare/preprocessor.h"
#include "prepare/vocabulary.h"

// A user's module on disk: its weights, which the engine does not look into, and how rows become its inputs.

namespace shoal {

struct ModuleInputs {
  Schema schema;
  Preprocessor preprocessor;
  std::vector<Vocabulary> vocabularies;  ///< One for each field, or none if the module takes only keys.
};

struct StoredModule {
  ModuleInputs inputs;
  std::string description;  ///< The JSON object that was saved with it.
  fs::path weights;         ///< A safetensors file, whose checksum is right.
};

/// All or nothing. `weights` are the bytes of a safetensors file.
void save_module(const ModuleInputs& inputs, const std::string& description, std::string_view weights,
                 const fs::path& folder, bool overwrite);

/// Unset if the folder holds a built-in model.
std::optional<StoredModule> load_module(const fs::path& folder);

}  // namespace shoal
