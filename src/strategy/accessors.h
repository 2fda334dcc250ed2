#pragma once

#include <span>

#include "base/wire.h"
#include "embedding/frozen_table.h"
#include "embedding/lookup.h"

// One replica's access to the parts of a model, wherever a strategy keeps them.

namespace shoal {

/// A replica's turn at a step.
struct ReplicaStep {
  std::uint64_t steps_taken = 0;
  double share = 1;        ///< Of the batch's rows.
  bool is_retry = false;   ///< The gradients of the last turn were too stale, so the same rows come again.
  double rate_factor = 1;  ///< What the run's schedule makes of all learning rates.
};

/// `Exchange::Replica` calls these. Each strategy needs only some.
class Accessor {
 public:
  virtual ~Accessor() = default;

  /// Sends the replica's gradients on their way.
  virtual void post(const ReplicaStep& /*step*/) {}
  /// At the free pace, after `post`: false if the turn has to be taken again.
  virtual bool accepted() { return true; }
  /// After a barrier, for a part of which each host has a replica: writes what the other hosts must learn.
  virtual void describe(Writer& /*message*/) {}
  /// Between that barrier and the next. `described` has all replicas' messages, or none on one host.
  virtual void update(const ReplicaStep& /*step*/, std::span<Reader> /*described*/) {}
  /// Ends a run of steps. Afterwards the replica sees all updates of the first `steps`.
  virtual void catch_up(std::uint64_t /*steps*/) {}

  UpdateContext tick(const ReplicaStep& step) const { return {step.steps_taken, step.rate_factor * rate_factor}; }

  /// What a module's own scheduler has made of this part's learning rate.
  double rate_factor = 1;
};

class LayerAccessor : public Accessor {
 public:
  /// Brings `weights` up to date for a turn.
  virtual void pull(const ReplicaStep& /*step*/) {}
  /// They never move.
  virtual std::span<const float> weights() const = 0;
  /// Zeros, to which one of the replica's threads adds its gradients. Each thread asks once a turn. The rising
  /// ranges that it will `overwrite` are left as they are.
  std::span<float> fresh_gradients(std::size_t thread, std::span<const Range> overwrite = {}) {
    const std::span<float> gradients = begin_gradients(thread);
    std::size_t first = 0;
    for (const Range range : overwrite) {
      std::fill(gradients.data() + first, gradients.data() + range.begin, 0.0F);
      first = range.end;
    }
    std::ranges::fill(gradients.subspan(first), 0.0F);
    return gradients;
  }
  /// Says that the thread's gradients are final from position `first` on. The last call has 0.
  virtual void ready(std::size_t /*thread*/, std::size_t /*first*/) {}

 private:
  virtual std::span<float> begin_gradients(std::size_t thread) = 0;
};

/// A table in training, to read between steps.
class LiveTable : public EmbeddingTable {
 public:
  virtual std::uint64_t rows() const = 0;
  /// A copy in memory.
  virtual FrozenTable snapshot() const = 0;
  /// A copy whose parts are files in `folder`, and are mapped from there. Throws `DivergedError` if a weight is not
  /// finite.
  virtual FrozenTable spool(const fs::path& folder) const = 0;
};

class TableAccessor : public Accessor {
 public:
  /// Reads the rows of `keys`, which may be none. New ids get their first weights, and join the table with their first
  /// gradient. The result lasts until the next call.
  virtual const Lookup& pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) = 0;
  /// Follows a turn's only `pull`, and promises that the next turn's will ask for `keys`.
  virtual void look_ahead(std::span<const std::uint64_t> /*keys*/, const ReplicaStep& /*step*/) {}
  /// Once a turn: zeros, to which the replica adds the gradients of the rows of `lookup`. That is the result of `pull`,
  /// or one with this accessor's shards, and must last until the turn ends.
  virtual std::span<float> fresh_gradients(const Lookup& lookup) = 0;

  virtual Sharding shards() const = 0;
  virtual const LiveTable& table() const = 0;
};

}  // namespace shoal
