#pragma once

#include "train/position.h"

namespace shoal {

/// What the loop tells whoever keeps its work from being lost. This one keeps nothing. But for `should_pause`, it is
/// called while the workers rest.
class SnapshotHooks {
 public:
  virtual ~SnapshotHooks() = default;

  /// The most steps to take from here before the next rest.
  virtual std::uint64_t steps_ahead(std::uint64_t /*steps_taken*/) { return UINT64_MAX; }
  /// Asked many times a second during those steps. On true they end early.
  virtual bool should_pause() { return false; }
  /// The loop may be about to have the model kept, so the run must never again go back to before this.
  virtual void take_snapshot(const Position& /*position*/) {}
  virtual void note_kept(std::uint64_t /*steps_taken*/) {}
  /// All that was due at this step is done. A milestone is the end of an epoch, or the best validation so far. It
  /// throws to end the loop.
  virtual void on_pause(const Position& /*position*/, bool /*is_milestone*/) {}
  /// No more steps will be taken. It comes before the last validation, which a longer run would not have made.
  virtual void finish(const Position& /*position*/) {}
};

}  // namespace shoal
