#include "model/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "base/cpu.h"
#include "base/parallel.h"
#include "base/text.h"
#include "embedding/table_file.h"
#include "graph/graph_json.h"
#include "model/catalog_file.h"
#include "model/layers_file.h"
#include "model/manifest.h"
#include "model/model_options.h"
#include "model/module_folder.h"
#include "model/update_file.h"
#include "options/settings.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr const char* kDictionaryFile = "dictionary.safetensors";
constexpr const char* kBlocksFile = "blocks.safetensors";

std::string part_file(std::size_t index) { return fmt::format("{}{:05}.safetensors", kTablePartPrefix, index); }

/// What the manifest lists for one part of an embedding table.
struct PartEntry {
  std::size_t table;
  std::size_t rows;
  std::uint64_t checksum;
  std::size_t place = 0;  ///< This is the part's place among those of its table.
};

/// The embedding tables as the manifest describes them. The parts of all are numbered in one sequence.
struct TableEntries {
  std::vector<TableShape> shapes;
  std::vector<std::size_t> part_counts;
  std::vector<PartEntry> parts;
  std::optional<std::uint64_t> blocks_checksum;  ///< This is set if the parts can be checked block by block.
};

TableEntries table_entries(const Json& manifest, const Graph& graph) {
  TableEntries entries{.part_counts = std::vector<std::size_t>(graph.inputs().tables.size())};
  for (std::size_t table = 0; table < entries.part_counts.size(); ++table) {
    entries.shapes.push_back({graph.table_width(table), manifest.value("fp16", false),
                              manifest.value("mask", Sharding::kAllBits), manifest.value("int8", false)});
  }
  if (manifest.contains("blocks")) entries.blocks_checksum = checksum_of(manifest.at("blocks"));
  for (const Json& part : manifest.at("table")) {
    const auto table = part.value<std::size_t>("table", 0);
    if (table >= entries.shapes.size()) throw InputError("it has a part of a table that its graph lacks.");
    entries.parts.push_back({table, part.at("rows"), checksum_of(part), entries.part_counts[table]++});
  }
  if (std::ranges::count(entries.part_counts, 0) > 0) throw InputError("its table has no parts.");
  return entries;
}

std::vector<FrozenTable> load_tables(const fs::path& folder, const TableEntries& entries, bool is_checked) {
  double bytes = 0;
  for (const PartEntry& entry : entries.parts) {
    const TableShape& shape = entries.shapes[entry.table];
    bytes += static_cast<double>(entry.rows) * static_cast<double>(sizeof(std::uint64_t) + shape.row_bytes());
  }
  std::optional<SafetensorsFile> blocks;
  if (entries.blocks_checksum) blocks.emplace(folder / kBlocksFile, entries.blocks_checksum);
  std::vector<std::vector<FrozenTable::Part>> parts;
  parts.reserve(entries.part_counts.size());
  for (const std::size_t count : entries.part_counts) parts.emplace_back(count);
  parallel_for(entries.parts.size(), usable_cores(), [&](std::size_t i) {
    const auto [table, rows, checksum, place] = entries.parts[i];
    const TableShape& shape = entries.shapes[table];
    FrozenTable::Part& part = parts[table][place] = load_part({folder / part_file(i), checksum}, rows, shape,
                                                              blocks ? LoadMode::kMapUnchecked : loading_for(bytes));
    if (blocks) {
      const auto values = blocks->integers(std::to_string(i), {TablePart::block_values(rows)});
      part.blocks = std::make_shared<const std::vector<std::uint64_t>>(values.begin(), values.end());
      if (is_checked) part.spooled = {fs::absolute(folder / part_file(i)), checksum, *part.blocks};
    } else if (!FrozenTable::is_valid_part(part.keys, place, {parts[table].size(), shape.mask})) {
      throw InputError(
          fmt::format("{}: the file is damaged: its keys are out of place.", shown(folder / part_file(i))));
    }
  });
  std::vector<FrozenTable> tables;
  tables.reserve(parts.size());
  for (std::size_t table = 0; table < parts.size(); ++table)
    tables.emplace_back(entries.shapes[table], std::move(parts[table]));
  return tables;
}

/// Writes the parts of all tables, and returns their entries for the manifest.
std::vector<Json> write_tables(const std::vector<FrozenTable>& tables, const ModelWriter& writer) {
  std::vector<std::pair<std::size_t, const FrozenTable::Part*>> parts;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    for (const FrozenTable::Part& part : tables[table].parts()) parts.emplace_back(table, &part);
  }
  std::vector<Json> entries(parts.size());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t i) {
    const auto [table, part] = parts[i];
    const std::optional<Json> linked =
        part->spooled ? writer.link(part_file(i), part->spooled->path, part->spooled->checksum) : std::nullopt;
    entries[i] = linked ? *linked : writer.write(part_file(i), tensors_of(*part, tables[table].shape()));
    entries[i]["rows"] = part->keys.size();
    if (table > 0) entries[i]["table"] = table;
  });
  return entries;
}

/// Writes the checksums of all parts' blocks, and returns their entry for the manifest.
Json write_blocks(const std::vector<FrozenTable>& tables, const ModelWriter& writer) {
  std::deque<std::vector<std::uint64_t>> values;
  std::vector<TensorView> tensors;
  for (const FrozenTable& table : tables) {
    for (const FrozenTable::Part& part : table.parts()) {
      const std::vector<std::uint64_t>& own = values.emplace_back(part.describe_blocks());
      tensors.emplace_back(std::to_string(tensors.size()), Shape{own.size()}, own);
    }
  }
  return writer.write(kBlocksFile, tensors);
}

Json write_dictionary(const FrozenModel& model, const ModelWriter& writer) {
  const std::shared_ptr<const Dictionary> all = model.ids();
  Dictionary own;
  for (std::size_t i = 0; i < all->size(); ++i) {
    // A tower may do without an id, and still be exported for it.
    if (model.catalog || model.has_row(all->keys()[i])) own.add(all->keys()[i], all->text(i));
  }
  std::vector<TensorView> tensors = {
      {"keys", {own.size()}, own.keys()}, {"ends", {own.size()}, own.ends()}, {"text", {own.bytes().size()}, "U8", 1}};
  tensors.back().bytes = own.bytes();
  Json entry = writer.write(kDictionaryFile, tensors);
  entry.update({{"ids", own.size()}, {"bytes", own.bytes().size()}});
  return entry;
}

/// The sizes and checksum that the manifest lists for the file with the text of the ids.
struct DictionaryEntry {
  std::size_t ids;
  std::size_t bytes;
  std::uint64_t checksum;
};

/// The dictionary is built only when it is needed, which prediction never does.
std::function<std::shared_ptr<const Dictionary>()> load_dictionary(const fs::path& path, const DictionaryEntry& entry) {
  const LoadMode loading = loading_for(static_cast<double>(2 * sizeof(std::uint64_t) * entry.ids + entry.bytes));
  const auto file = std::make_shared<SafetensorsFile>(path, entry.checksum, loading);
  const std::span<const std::uint64_t> keys = file->integers("keys", {entry.ids});
  const std::span<const std::uint64_t> ends = file->integers("ends", {entry.ids});
  const std::string_view text = file->text("text", entry.bytes);
  if (!std::ranges::is_sorted(ends) || (!ends.empty() && ends.back() > text.size()))
    throw InputError(fmt::format("{}: the file is damaged: its ids are out of place.", shown(path)));
  return [file, keys, ends, text] {
    auto dictionary = std::make_shared<Dictionary>();
    file->file().throw_if_changed();
    for (std::size_t i = 0, start = 0; i < keys.size() && start <= text.size(); start = ends[i++])
      dictionary->add(keys[i], text.substr(start, ends[i] - start));
    file->file().throw_if_changed();
    return dictionary;
  };
}

/// Returns the network of a manifest's graph. Up to version 4, a manifest has only the options to build it from.
std::shared_ptr<const Network> network_of(const Json& manifest, const ModelOptions& options, const Schema& schema) {
  if (!manifest.contains("graph")) return make_network(options, schema);
  check(options);
  auto network = std::make_shared<Network>(graph_from_json(manifest.at("graph")));
  check_fits(network->graph(), model_inputs(options, schema));
  return network;
}

/// Adds a captured module's own entries to those of its manifest, in which they take the place of a model's options.
void write_captured(const FrozenModel& model, const ModelWriter& writer, Json& entries) {
  const CapturedModule& module = *model.captured;
  Json& own = entries["model"] = {{"name", kCapturedName}, {"task", model.options.task}};
  own["module"] = Json::parse(module.description);
  own["places"] = own["fillers"] = Json::array();
  for (const auto [field, slot] : module.places) own["places"].push_back({{"field", field}, {"slot", slot}});
  for (const auto& [key, index] : module.fillers)
    own["fillers"].push_back({{"key", in_hex(key)}, {"index", index ? Json(*index) : Json()}});
  entries["vocabularies"] = write_vocabularies(*module.vocabularies(), writer);
}

/// The vocabularies of a captured module, once they have been built.
struct Built {
  std::once_flag once;
  std::shared_ptr<const CapturedModule::Vocabularies> all;
};

/// Reads what `write_captured` wrote, but for the vocabularies.
CapturedModule read_captured(const Json& entry) {
  CapturedModule module{.description = entry.at("module").dump()};
  for (const Json& place : entry.at("places")) module.places.push_back({place.at("field"), place.at("slot")});
  for (const Json& filler : entry.at("fillers")) {
    const Json& index = filler.at("index");
    module.fillers.push_back({from_hex(filler.at("key").get<std::string>()),
                              index.is_null() ? std::nullopt : std::optional(index.get<std::size_t>())});
  }
  return module;
}

FrozenModel read_model(const fs::path& folder, bool is_checked) {
  FrozenModel model;
  std::uint64_t layers_checksum = 0;
  TableEntries tables;
  std::optional<DictionaryEntry> dictionary;
  std::shared_ptr<CapturedModule> captured;
  std::optional<VocabularyEntry> vocabularies;
  std::optional<CatalogFile> catalog;
  Manifest manifest = read_manifest(folder, [&](const Manifest& common, const Json& json) {
    if (common.is_module) return;
    const Json& kind = json.at("model");
    if (kind.at("name").get<std::string>() == kCapturedName) {
      captured = std::make_shared<CapturedModule>(read_captured(kind));
      vocabularies.emplace(json.at("vocabularies"), common.schema);
    }
    model.options = captured ? ModelOptions{.name = kind.at("name"), .task = kind.at("task")} : model_from_json(kind);
    model.schema = common.schema;
    set_tasks(model.schema.labels, model.options.task);
    model.schema.check();
    if (model.schema.is_for_retrieval()) catalog.emplace(json.at("catalogue"));
    if (catalog.has_value() != (model.options.name == kRetrievalModel))
      throw InputError("its columns do not suit its model.");
    model.network = captured ? std::make_shared<Network>(graph_from_json(json.at("graph")))
                             : network_of(json, model.options, model.schema);
    if (captured) captured->check_fits(model.network->graph(), model.schema);
    if (common.preprocessor.dense_width() != model.network->graph().inputs().dense)
      throw InputError("its preprocessing does not give the dense values that its graph takes.");
    model.heads = heads_of(model.schema.labels);
    for (Head& head : model.heads) {
      if (head.task != Task::kRegression) continue;
      const Json& stored = model.heads.size() == 1 ? json.at("label") : json.at("regressions").at(head.label);
      head.mean = stored.at("mean");
      head.scale = stored.at("scale");
    }
    for (std::size_t i = 0; json.contains("platt_scaling") && i < model.heads.size(); ++i) {
      const Json& stored = json.at("platt_scaling").at(i);
      if (has_logit(model.heads[i].task)) model.heads[i].platt_scaling = {stored.at("slope"), stored.at("shift")};
    }
    if (const auto own = json.find("dictionary"); own != json.end())
      dictionary = {own->at("ids"), own->at("bytes"), checksum_of(*own)};
    model.inheritable_settings =
        inheritable_settings(with_inheritable_settings(json.value("table_rules", Json::object())));
    layers_checksum = checksum_of(json.at("layers"));
    tables = table_entries(json, model.network->graph());
  });
  if (manifest.is_module) {
    throw InputError(fmt::format(
        "{}: holds a PyTorch module, whose code is not stored. Open it in Python, with shoal.load(folder, module). "
        "shoal.capture makes a model of it that needs no code.",
        shown(folder)));
  }
  model.preprocessor = std::move(manifest.preprocessor);

  model.weights = read_layers(*model.network, SafetensorsFile(folder / kLayersFile, layers_checksum));
  model.tables = load_tables(folder, tables, is_checked);
  if (dictionary) model.ids = load_dictionary(folder / kDictionaryFile, *dictionary);
  if (vocabularies) {
    captured->vocabularies = [build = vocabularies->open(folder), built = std::make_shared<Built>()] {
      std::call_once(built->once, [&] { built->all = std::make_shared<const CapturedModule::Vocabularies>(build()); });
      return built->all;
    };
  }
  model.captured = std::move(captured);
  if (catalog) model.catalog = std::make_shared<const ItemCatalog>(catalog->load(folder, model.schema));
  model.version = {manifest.checksum};
  return model;
}

}  // namespace

void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite) {
  model.throw_if_changed();
  ModelWriter writer(folder, overwrite);
  std::vector<FrozenTable> tables(model.tables.size());
  std::ranges::transform(model.tables, tables.begin(), &FrozenTable::merged);
  const std::vector<Json> part_entries = write_tables(tables, writer);
  Json entries = {{"model", to_json(model.options)},
                  {"graph", graph_to_json(model.network->graph())},
                  {"layers", writer.write(kLayersFile, layer_tensors(*model.network, model.weights))},
                  {"table", part_entries}};
  if (model.captured) write_captured(model, writer, entries);
  if (model.catalog) entries["catalogue"] = write_catalog(*model.catalog, writer);
  for (const Head& head : model.heads) {
    if (head.task != Task::kRegression) continue;
    Json& stored = model.heads.size() == 1 ? entries["label"] : entries["regressions"][head.label];
    stored = {{"mean", head.mean}, {"scale", head.scale}};
  }
  if (!std::ranges::all_of(model.heads, &PlattScaling::is_identity, &Head::platt_scaling)) {
    for (const Head& head : model.heads)
      entries["platt_scaling"].push_back({{"slope", head.platt_scaling.slope}, {"shift", head.platt_scaling.shift}});
  }
  // The tables differ only in their width.
  const TableShape shape = model.tables.front().shape();
  if (shape.is_fp16) entries["fp16"] = true;
  if (shape.is_int8) entries["int8"] = true;
  if (loading_for(static_cast<double>(model.table_bytes())) == LoadMode::kMap)
    entries["blocks"] = write_blocks(tables, writer);
  if (shape.mask != Sharding::kAllBits && part_entries.size() > model.tables.size()) entries["mask"] = shape.mask;
  if (!model.inheritable_settings.empty()) entries["table_rules"] = model.inheritable_settings;
  if (model.ids) entries["dictionary"] = write_dictionary(model, writer);
  model.throw_if_changed();
  writer.commit(model.schema, model.preprocessor, entries);
}

FrozenModel load_checked_model(const fs::path& folder) { return read_model(folder, true); }

FrozenModel load_model(const fs::path& folder, bool with_updates) {
  // Another model may take the folder's place between two of its files.
  constexpr int kMostTries = 10;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const std::optional<FileStatus> before = FileStatus::of(folder / kManifest);
    try {
      FrozenModel model = read_model(folder, false);
      if (with_updates) apply_all_updates(folder, model);
      if (FileStatus::of(folder / kManifest) == before) return model;
    } catch (const InputError&) {
      if (FileStatus::of(folder / kManifest) == before) throw;
    }
  }
  throw Error(fmt::format("{}: the model is replaced faster than it can be read.", shown(folder)));
}

}  // namespace shoal
