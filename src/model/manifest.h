#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "base/atomic_files.h"
#include "base/file.h"
#include "base/safetensors.h"
#include "model/columns_json.h"

// This file has what all model folders share, whatever the model: the manifest, the columns, and atomic saving.
// docs/reference/formats.md describes them.

namespace shoal {

constexpr const char* kManifest = "model.json";
constexpr const char* kLayersFile = "layers.safetensors";
constexpr const char* kStatisticsFile = "statistics.safetensors";
/// A user's module has this as its model's name in the manifest.
constexpr std::string_view kModuleName = "module";

bool is_model_folder(const fs::path& folder);

/// Throws unless `folder` is free, or holds a model that `overwrite` allows to replace. The check changes nothing.
void check_model_destination(const fs::path& folder, bool overwrite);

/// Writes a model's folder under a hidden name, and puts it in place when it is whole. Threads may write different
/// files at once.
class ModelWriter {
 public:
  ModelWriter(const fs::path& folder, bool overwrite);

  /// Each `write` returns the file's entry for the manifest.
  Json write(const std::string& name, std::span<const TensorView> tensors) const;
  Json write(const std::string& name, std::string_view bytes) const;
  /// Hard-links a synced file into the folder. Returns nothing if the file is gone or the file system cannot do that.
  std::optional<Json> link(const std::string& name, const fs::path& path, std::uint64_t checksum) const;
  /// Writes the manifest, which ends with `entries`, and puts the folder in place.
  void commit(const Schema& schema, const Preprocessor& preprocessor, const Json& entries);

 private:
  fs::path folder_;
  StagedPath staged_;
};

/// The part of a model's model.json that every kind of model has: its columns and its preprocessing.
struct Manifest {
  Schema schema;
  Preprocessor preprocessor;
  bool is_module = false;
  std::uint64_t checksum = 0;  ///< This is that of the whole file.
};

/// Reads a folder's manifest. `read_entries` takes what else it needs from the JSON, and its errors count as damage.
Manifest read_manifest(const fs::path& folder, const std::function<void(const Manifest&, const Json&)>& read_entries);

/// Says how to load so many bytes of a model. A copy is safe from whatever happens to the files. Large files are mapped
/// instead, so that they need not fit in memory and processes share them.
LoadMode loading_for(double bytes);

/// Returns the checksum in a file's entry in the manifest.
std::uint64_t checksum_of(const Json& entry);

}  // namespace shoal
