#pragma once

#include <functional>
#include <map>
#include <set>

#include "base/atomic_files.h"
#include "state/checkpoint.h"
#include "state/parity.h"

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

  const fs::path& folder() const { return folder_; }
  /// Returns where the files lie until `commit`.
  const fs::path& staged_folder() const { return staged_.path(); }
  /// Lets so many `hosts` share the reading of large files. `run` must do all the tasks that it is given.
  void share_tasks(std::size_t hosts, std::function<void(std::vector<FileTask>&)> run);

  /// Begins the snapshot's next table. With `ReadMode::kChanges`, its pages add to those of the previous checkpoint.
  void add_table(const SavedTable& table, ReadMode read_mode);
  /// Returns how many checkpoints, this one included, have added to the table with that number since a full one.
  std::size_t extension_of(std::size_t table) const { return manifest_["tables"][table]["extensions"]; }
  /// Writes rows of the table with that number. Unless they come from another host, they get their `name` here.
  void add_page(std::size_t table, const Page& page, std::string name = {});
  /// Lists a page that another host has written.
  void add_page_file(const PageFile& page);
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
  Checkpoint commit(const std::function<void()>& before, std::shared_ptr<const PageStore> store = nullptr);

 private:
  File create(const std::string& name) const { return File::create(staged_.path() / name, folder_ / name); }
  void require_version(int version);
  bool previous_has(const std::string& name, const Json& checksum) const;
  void link_from(const Checkpoint& other, const std::string& name);
  void add_parity();
  void run_tasks(std::vector<FileTask>& tasks) const;

  fs::path folder_;
  const Checkpoint* previous_;
  StagedPath staged_;
  Json manifest_;
  std::vector<SavedTable> tables_;
  std::size_t hosts_ = 1;
  std::function<void(std::vector<FileTask>&)> run_on_hosts_;
  std::set<std::string> shared_;  ///< The files that are links to those of another checkpoint.
};

}  // namespace shoal
