#pragma once

#include <map>
#include <optional>

#include "model/manifest.h"
#include "shoal/context.h"
#include "state/snapshot.h"

// One checkpoint's folder. docs/formats.md describes it.

namespace shoal {

class Checkpoint {
 public:
  static bool is_in(const fs::path& folder);
  /// Reads every file, and throws `DamagedCheckpoint` if one is not as it was saved.
  static Checkpoint open(const fs::path& folder, const Context& context);

  const fs::path& folder() const { return folder_; }
  std::uint64_t steps() const { return manifest_.at("steps"); }
  /// What the writer was given under that key.
  const Json& entry(const char* key) const { return manifest_.at(key); }
  /// The folder of the model that the run had kept, if it has one.
  std::optional<fs::path> model() const;
  /// Their folder, if a user's own loop wrote the checkpoint. It then holds nothing else.
  std::optional<fs::path> users_files() const;
  Snapshot snapshot() const;
  /// Whether later changes should be added to its tables' files. Otherwise those hold too much that is outdated.
  bool can_be_extended() const;

 private:
  friend class CheckpointWriter;
  Checkpoint(fs::path folder, Json manifest) : folder_(std::move(folder)), manifest_(std::move(manifest)) {}

  fs::path folder_;
  Json manifest_;
};

class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Builds a checkpoint out of sight.
class CheckpointWriter {
 public:
  /// Writes all of `snapshot` but its tables.
  CheckpointWriter(const fs::path& folder, const Snapshot& snapshot);

  /// Begins the snapshot's next table. With a `base`, the pages that follow are the changes since that.
  void add_table(const SavedTable& table, const Checkpoint* base);
  void add_page(const Page& page);
  void add_model(const std::function<void(const fs::path& folder)>& save);
  void add_model_of(const Checkpoint& other);
  /// `files` has each one's present path, by its name. They are linked, so nobody may change them afterwards.
  void add_users_files(const std::map<std::string, std::string>& files, const Json& notes);
  /// Writes the manifest, with `entries`. `before` is called when nothing is left but to put the folder in place.
  Checkpoint commit(const Json& entries, const std::function<void()>& before);

 private:
  File create(const std::string& name) const { return File::create(staged_.path() / name, folder_ / name); }
  std::uint64_t write(const std::string& name, std::string_view bytes) const;
  void take_over(const Checkpoint& other, const std::string& name);

  fs::path folder_;
  Staged staged_;
  Json manifest_;
};

}  // namespace shoal
