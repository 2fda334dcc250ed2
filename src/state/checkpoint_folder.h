#pragma once

#include <map>

#include "state/checkpoint.h"

namespace shoal {

/// Lists, opens and prunes the checkpoints in a run folder's `checkpoints/` directory.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const fs::path& run_folder) : folder_(run_folder / "checkpoints") {}

  const fs::path& folder() const { return folder_; }
  bool is_empty() const { return contents().empty(); }
  fs::path path_of(std::uint64_t steps) const;
  /// Returns whether `checkpoint` is the last one in this folder.
  bool ends_with(const Checkpoint& checkpoint) const;

  /// Opens the latest checkpoint that is not damaged, with a warning for each that is. It throws if all are damaged,
  /// and returns nothing if there are none.
  std::optional<Checkpoint> latest(const Context& context, const CheckpointAccess& access = {}) const;
  /// An empty directory says that checkpoints are to come. This makes one or, if none are, removes one.
  void mark_expected(bool are_to_come) const;
  bool awaits_first_checkpoint() const;
  /// Removes the checkpoints that do not lead up to `latest`: they are damaged, or belong to a run that was replaced.
  void remove_beyond(const std::optional<Checkpoint>& latest) const;
  /// Removes all checkpoints but the last `count` and the one at step `best`.
  void prune(std::size_t count, std::optional<std::uint64_t> best) const;

 private:
  bool holds(const Checkpoint& checkpoint) const;
  /// Returns the folder of each checkpoint, by its step.
  std::map<std::uint64_t, fs::path> contents() const;

  fs::path folder_;
};

}  // namespace shoal
