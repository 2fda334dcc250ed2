#pragma once

#include <optional>

#include "model/manifest.h"
#include "shoal/context.h"
#include "state/page_file.h"

namespace shoal {

/// Says how the first host gets at the files that other hosts wrote for a checkpoint.
struct CheckpointAccess {
  std::shared_ptr<const PageStore> store{};
  /// If this is set, opening does not read those files. A `CheckpointReadPlan` must then check them.
  bool defers_checks = false;
};

/// Reads one checkpoint from its folder on disk: the manifest, and the model's state in the files that the manifest
/// lists. docs/reference/formats.md describes the format.
class Checkpoint {
 public:
  /// Returns whether `folder` holds a checkpoint's manifest.
  static bool is_in(const fs::path& folder);
  /// Reads every file, and throws `DamagedCheckpoint` if one is not as it was saved. A damaged file that is shared with
  /// an earlier checkpoint is first rebuilt from its parity, with a warning.
  static Checkpoint open(const fs::path& folder, const Context& context, const CheckpointAccess& access = {});

  const fs::path& folder() const { return folder_; }
  bool has_deferred_checks() const { return has_deferred_checks_; }
  std::uint64_t steps() const { return manifest_.at("steps"); }
  /// Returns what was given to `CheckpointWriter::add_entry` under `key`.
  const Json& entry(const char* key) const { return manifest_.at(key); }
  /// Returns an entry whole, including the parts that `add_growing_entry` stored in files of their own.
  Json read_entry(const char* key) const;
  /// Returns the folder of the best model that the run had kept, if the checkpoint has one.
  std::optional<fs::path> model() const;
  /// Links the files of the best model into `folder`. The result is good only for `model` and `add_model_of`.
  Checkpoint link_model_into(const fs::path& folder) const;
  /// Returns the folder of the files that a user's own loop saved. Such a checkpoint holds nothing else.
  std::optional<fs::path> users_files() const;
  /// Returns the model's state. Table rows stay on disk until they are read.
  Snapshot snapshot() const;
  /// Returns whether the next checkpoint should store only the rows that changed. It should not once the tables' files
  /// hold too many outdated rows, nor if some lie in an object store, which has no links.
  bool can_be_extended() const;

 private:
  friend class CheckpointWriter;
  Checkpoint(fs::path folder, Json manifest, std::shared_ptr<const PageStore> store = nullptr)
      : folder_(std::move(folder)), manifest_(std::move(manifest)), store_(std::move(store)) {}

  fs::path folder_;
  Json manifest_;
  std::shared_ptr<const PageStore> store_;
  bool has_deferred_checks_ = false;
};

/// Thrown when a file of a checkpoint is missing or does not match its checksum.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace shoal
