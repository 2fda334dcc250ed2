#include "model/module_folder.h"

#include "model/manifest.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr const char* kVocabularyFile = "vocabularies.safetensors";

}  // namespace

void save_module(const ModuleInputs& inputs, const std::string& description, std::string_view weights,
                 const fs::path& folder, bool overwrite) {
  ModelWriter writer(folder, overwrite);
  std::vector<TensorView> tensors;
  Json columns = Json::array();
  for (const Vocabulary& vocabulary : inputs.vocabularies) {
    tensors.emplace_back(std::to_string(columns.size()), Shape{vocabulary.keys().size()}, vocabulary.keys());
    columns.push_back({{"size", vocabulary.size()}, {"ids", vocabulary.keys().size()}});
  }
  Json vocabularies = writer.write(kVocabularyFile, tensors);
  vocabularies["columns"] = columns;
  Json model = {{"name", kModuleName}};
  model.update(Json::parse(description));
  writer.commit(inputs.schema, inputs.preprocessor,
                {{"model", model}, {"layers", writer.write(kLayersFile, weights)}, {"vocabularies", vocabularies}});
}

std::optional<StoredModule> load_module(const fs::path& folder) {
  StoredModule stored{.weights = folder / kLayersFile};
  std::uint64_t weights_checksum = 0;
  std::uint64_t vocabularies_checksum = 0;
  std::vector<std::pair<std::size_t, std::size_t>> sizes_and_ids;
  Manifest manifest = read_manifest(folder, [&](const Manifest& common, const Json& json) {
    if (!common.is_module) return;
    stored.description = json.at("model").dump();
    weights_checksum = checksum_of(json.at("layers"));
    vocabularies_checksum = checksum_of(json.at("vocabularies"));
    for (const Json& column : json.at("vocabularies").at("columns")) {
      const auto [size, ids] = sizes_and_ids.emplace_back(column.at("size"), column.at("ids"));
      if (size == 0 || ids > size) throw InputError("a vocabulary has more ids than its size.");
    }
    if (!sizes_and_ids.empty() && sizes_and_ids.size() != common.schema.fields().size())
      throw InputError("its vocabularies are not those of its columns.");
  });
  if (!manifest.is_module) return std::nullopt;

  const SafetensorsFile checked(stored.weights, weights_checksum, LoadMode::kMap);
  const SafetensorsFile file(folder / kVocabularyFile, vocabularies_checksum);
  stored.inputs = {std::move(manifest.schema), std::move(manifest.preprocessor), {}};
  std::vector<Vocabulary>& vocabularies = stored.inputs.vocabularies;
  for (const auto& [size, ids] : sizes_and_ids)
    vocabularies.emplace_back(file.integers(std::to_string(vocabularies.size()), {ids}), size);
  return stored;
}

}  // namespace shoal
