#include "model/module_folder.h"

#include "model/manifest.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr const char* kVocabularyFile = "vocabularies.safetensors";

}  // namespace

Json write_vocabularies(const std::vector<Vocabulary>& vocabularies, const ModelWriter& writer) {
  std::vector<TensorView> tensors;
  Json columns = Json::array();
  for (const Vocabulary& vocabulary : vocabularies) {
    tensors.emplace_back(std::to_string(columns.size()), Shape{vocabulary.keys().size()}, vocabulary.keys());
    columns.push_back({{"size", vocabulary.size()}, {"ids", vocabulary.keys().size()}});
  }
  Json entry = writer.write(kVocabularyFile, tensors);
  entry["columns"] = columns;
  return entry;
}

VocabularyEntry::VocabularyEntry(const Json& entry, const Schema& schema) : checksum_(checksum_of(entry)) {
  for (const Json& column : entry.at("columns")) {
    const auto [size, ids] = sizes_and_ids_.emplace_back(column.at("size"), column.at("ids"));
    if (size == 0 || ids > size) throw InputError("a vocabulary has more ids than its size.");
  }
  if (!sizes_and_ids_.empty() && sizes_and_ids_.size() != schema.fields().size())
    throw InputError("its vocabularies are not those of its columns.");
}

std::function<std::vector<Vocabulary>()> VocabularyEntry::open(const fs::path& folder) const {
  const fs::path path = folder / kVocabularyFile;
  const auto file =
      std::make_shared<SafetensorsFile>(path, checksum_, loading_for(static_cast<double>(File::open(path).size())));
  return [file, sizes_and_ids = sizes_and_ids_] {
    std::vector<Vocabulary> vocabularies;
    vocabularies.reserve(sizes_and_ids.size());
    for (const auto& [size, ids] : sizes_and_ids)
      vocabularies.emplace_back(file->integers(std::to_string(vocabularies.size()), {ids}), size);
    file->file().throw_if_changed();
    return vocabularies;
  };
}

void save_module(const ModuleInputs& inputs, const std::string& description, std::string_view weights,
                 const fs::path& folder, bool overwrite) {
  ModelWriter writer(folder, overwrite);
  const Json vocabularies = write_vocabularies(inputs.vocabularies, writer);
  Json model = {{"name", kModuleName}};
  model.update(Json::parse(description));
  writer.commit(inputs.schema, inputs.preprocessor,
                {{"model", model}, {"layers", writer.write(kLayersFile, weights)}, {"vocabularies", vocabularies}});
}

std::optional<StoredModule> load_module(const fs::path& folder) {
  StoredModule stored{.weights = folder / kLayersFile};
  std::uint64_t weights_checksum = 0;
  std::optional<VocabularyEntry> vocabularies;
  Manifest manifest = read_manifest(folder, [&](const Manifest& common, const Json& json) {
    if (!common.is_module) return;
    stored.description = json.at("model").dump();
    weights_checksum = checksum_of(json.at("layers"));
    vocabularies.emplace(json.at("vocabularies"), common.schema);
  });
  if (!vocabularies) return std::nullopt;

  const SafetensorsFile checked(stored.weights, weights_checksum, LoadMode::kMap);
  stored.inputs = {std::move(manifest.schema), std::move(manifest.preprocessor), vocabularies->open(folder)()};
  return stored;
}

}  // namespace shoal
