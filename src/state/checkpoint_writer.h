#pragma once

#include <functional>
#include <map>
#include <set>

#include "state/checkpoint.h"

namespace shoal {

/// Writes one checkpoint into a temporary folder, and moves it into place on `commit`. Files that have not changed are
/// hard links to those of the previous checkpoint.
///
/// Its methods throw `NotFoundError` if a file of this or of an earlier checkpoint has been deleted, and
/// `DamagedCheckpoint` if a file of an earlier one is damaged.
class CheckpointWriter {
 public:
  /// Writes all of `snapshot` but its tables. `previous` may be null.
  CheckpointWriter(const fs::path& folder, const Snapshot& snapshot, const Checkpoint* previous);

  /// Begins the snapshot's next table. With `ReadMode::kChanges`, its pages add to those of the previous checkpoint.
  void add_table(const SavedTable& table, ReadMode read_mode);
  /// Adds rows to the table that was begun last.
  void add_page(const Page& page);
  /// Stores the best model, which `save` writes into the folder that it is given.
  void add_model(const std::function<void(const fs::path& folder)>& save);
  /// Stores the best model of `other`, by linking its files.
  void add_model_of(const Checkpoint& other);
  /// Stores the files of a user's own loop. `files` maps each name to the file's present path. The files are linked, so
  /// nobody may change them afterwards. `notes` is JSON, and is stored as a growing entry.
  void add_users_files(const std::map<std::string, std::string>& files, std::string_view notes);
  void add_entry(const char* key, Json value) { manifest_[key] = std::move(value); }
  /// Sets the entry at the JSON pointer `place` to `text`, which is JSON that grows at its end from one checkpoint to
  /// the next. A long text is stored in pieces, so that only its end is written each time.
  void add_growing_entry(const std::string& place, std::string_view text);
  /// Writes the manifest and moves the folder into place. It calls `before` just before the move.
  Checkpoint commit(const std::function<void()>& before);

 private:
  File create(const std::string& name) const { return File::create(staged_.path() / name, folder_ / name); }
  void require_version(int version);
  bool previous_has(const std::string& name, const Json& checksum) const;
  void link_from(const Checkpoint& other, const std::string& name);
  void add_parity();

  fs::path folder_;
  const Checkpoint* previous_;
  StagedPath staged_;
  Json manifest_;
  std::set<std::string> shared_;  ///< The files that are links to those of another checkpoint.
};

}  // namespace shoal
