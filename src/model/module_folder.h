#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/schema.h"
#include "model/manifest.h"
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

/// Writes the file of a module's vocabularies, and returns its entry for the manifest.
Json write_vocabularies(const std::vector<Vocabulary>& vocabularies, const ModelWriter& writer);

/// The sizes and the checksum that a manifest lists for the file of a module's vocabularies.
class VocabularyEntry {
 public:
  VocabularyEntry(const Json& entry, const Schema& schema);

  /// Opens the file, and returns a function that builds the vocabularies from it.
  std::function<std::vector<Vocabulary>()> open(const fs::path& folder) const;

 private:
  std::uint64_t checksum_;
  std::vector<std::pair<std::size_t, std::size_t>> sizes_and_ids_;
};

/// Saves a module atomically. `weights` are the bytes of a safetensors file.
void save_module(const ModuleInputs& inputs, const std::string& description, std::string_view weights,
                 const fs::path& folder, bool overwrite);

/// Loads a module's folder, or returns nothing if the folder holds a model of the engine.
std::optional<StoredModule> load_module(const fs::path& folder);

}  // namespace shoal
