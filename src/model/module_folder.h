#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/schema.h"
#include "prepare/preprocessor.h"
#include "prepare/vocabulary.h"

// These functions save and load the folder of a user's module. It holds the module's weights, which the engine does not
// look into, and how rows become its inputs.

namespace shoal {

/// The columns, preprocessing and vocabularies that turn raw rows into the inputs of a user's PyTorch module.
struct ModuleInputs {
  Schema schema;
  Preprocessor preprocessor;
  std::vector<Vocabulary> vocabularies;  ///< Each field has one, unless the module takes only keys.
};

/// The contents of a saved PyTorch module's folder, for Python to load into the user's module.
struct StoredModule {
  ModuleInputs inputs;
  std::string description;  ///< This is the JSON object that was saved with the module.
  fs::path weights;         ///< This is a safetensors file, whose checksum is right.
};

/// Saves a module atomically. `weights` are the bytes of a safetensors file.
void save_module(const ModuleInputs& inputs, const std::string& description, std::string_view weights,
                 const fs::path& folder, bool overwrite);

/// Loads a module's folder, or returns nothing if the folder holds a built-in model.
std::optional<StoredModule> load_module(const fs::path& folder);

}  // namespace shoal
