#pragma once

#include "train/position.h"

namespace shoal {

/// The calls by which the training loop lets snapshots and checkpoints be taken. This base class takes none. All calls
/// but `should_pause` come while the workers are idle.
class SnapshotHooks {
 public:
  virtual ~SnapshotHooks() = default;

  /// Returns the most steps to take from here before the next pause.
  virtual std::uint64_t steps_ahead(std::uint64_t /*steps_taken*/) { return UINT64_MAX; }
  /// Returns true to end those steps early. The loop asks many times a second.
  virtual bool should_pause() { return false; }
  /// This is called when the loop may be about to keep the model, so the run must never again go back to before this
  /// position.
  virtual void take_snapshot(const Position& /*position*/) {}
  virtual void note_kept(std::uint64_t /*steps_taken*/) {}
  /// This is called when all that was due at this step is done. A milestone is the end of an epoch, or the best
  /// validation so far. It throws to end the loop.
  virtual void on_pause(const Position& /*position*/, bool /*is_milestone*/) {}
  /// This is called in place of `on_pause` while a stream brings no rows.
  virtual void on_idle(const Position& /*position*/) {}
  /// This is called when no more steps will be taken. It comes before the last validation, which a longer run would not
  /// have made.
  virtual void finish(const Position& /*position*/) {}
};

}  // namespace shoal
