#pragma once

#include <map>
#include <optional>
#include <set>

#include "model/manifest.h"
#include "shoal/context.h"
#include "state/snapshot.h"

// One checkpoint's folder. docs/formats.md describes it.

namespace shoal {

class Checkpoint {
 public:
  static bool is_in(const fs::path& folder);
  /// Reads every file, and throws `DamagedCheckpoint` if one is not as it was saved. A damaged file that came from an
  /// earlier checkpoint is first rebuilt from its parity, with a warning.
  static Checkpoint open(const fs::path& folder, const Context& context);

  const fs::path& folder() const { return folder_; }
  std::uint64_t steps() const { return manifest_.at("steps"); }
  /// What the writer was given under that key.
  const Json& entry(const char* key) const { return manifest_.at(key); }
  /// The same for an entry that grows, or that has parts which do. It reads their files.
  Json read_entry(const char* key) const;
  /// The folder of the model that the run had kept, if it has one.
  std::optional<fs::path> model() const;
  /// Links the files of that model into `folder`. The result is good only for `model` and `add_model_of`.
  Checkpoint link_model_into(const fs::path& folder) const;
  /// Their folder, if a user's own loop wrote the checkpoint. It then holds nothing else.
  std::optional<fs::path> users_files() const;
  Snapshot snapshot() const;
  /// Whether later changes should be added to its tables' files. Otherwise those hold too much that is outdated.
  bool can_be_extended() const;

 private:
  friend class CheckpointWriter;
  Checkpoint(fs::path folder, Json manifest) : folder_(std::move(folder)), manifest_(std::move(manifest)) {}
  bool rebuild(const std::string& name) const;

  fs::path folder_;
  Json manifest_;
};

class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Builds a checkpoint out of sight. It throws `NotFoundError` if a file of its own or of an earlier checkpoint has
/// been deleted, and `DamagedCheckpoint` if it finds one of the latter damaged.
class CheckpointWriter {
 public:
  /// Writes all of `snapshot` but its tables. Files are shared with `previous`, if it is set, where they are the same.
  CheckpointWriter(const fs::path& folder, const Snapshot& snapshot, const Checkpoint* previous);

  /// Begins the snapshot's next table. With `ReadMode::kChanges`, its pages add to those of the previous checkpoint.
  void add_table(const SavedTable& table, ReadMode read_mode);
  void add_page(const Page& page);
  void add_model(const std::function<void(const fs::path& folder)>& save);
  void add_model_of(const Checkpoint& other);
  /// `files` has each one's present path, by its name. They are linked, so nobody may change them afterwards. `notes`
  /// is JSON, and a growing entry.
  void add_users_files(const std::map<std::string, std::string>& files, std::string_view notes);
  void add_entry(const char* key, Json value) { manifest_[key] = std::move(value); }
  /// Sets what the JSON pointer `place` names, from JSON whose text grows at its end from one checkpoint to the next. A
  /// long text is stored in pieces, so that only its end is written each time.
  void add_growing_entry(const std::string& place, std::string_view text);
  /// Writes the manifest. `before` is called when nothing is left but to put the folder in place.
  Checkpoint commit(const std::function<void()>& before);

 private:
  File create(const std::string& name) const { return File::create(staged_.path() / name, folder_ / name); }
  void require_version(int version);
  bool previous_has(const std::string& name, const Json& checksum) const;
  void take_over(const Checkpoint& other, const std::string& name);
  void add_parity();
  void add_parity_of(const std::vector<std::string>& names);

  fs::path folder_;
  const Checkpoint* previous_;
  StagedPath staged_;
  Json manifest_;
  std::set<std::string> shared_;  ///< The files that were taken over from another checkpoint.
};

}  // namespace shoal
