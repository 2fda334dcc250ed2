#pragma once

#include <map>

#include "state/checkpoint.h"

namespace shoal {

/// The checkpoints of a run folder.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const fs::path& run_folder) : folder_(run_folder / "checkpoints") {}

  const fs::path& folder() const { return folder_; }
  bool is_empty() const { return contents().empty(); }
  fs::path path_of(std::uint64_t steps) const;
  bool ends_with(const Checkpoint& checkpoint) const;

  /// The latest that is whole, with a warning for each that is not. Throws if all are damaged, and is unset if there
  /// are none.
  std::optional<Checkpoint> latest(const Context& context) const;
  /// Removes all that do not lead up to `latest`: they are damaged, or of a run that has been replaced.
  void remove_beyond(const std::optional<Checkpoint>& latest) const;
  /// Leaves the last `count`, and the one at step `best`.
  void prune(std::size_t count, std::optional<std::uint64_t> best) const;

 private:
  bool holds(const Checkpoint& checkpoint) const;
  /// By their steps.
  std::map<std::uint64_t, fs::path> contents() const;

  fs::path folder_;
};

}  // namespace shoal
