#pragma once

#include <span>
#include <vector>

#include "base/wire.h"
#include "embedding/frozen_table.h"
#include "embedding/lookup.h"

// Accessors give one replica the parts of a model, wherever a strategy keeps them.

namespace shoal {

/// What the accessors must know of one replica's part in a training step.
struct ReplicaStep {
  std::uint64_t steps_taken = 0;
  double share = 1;        ///< The replica's fraction of the batch's rows.
  bool is_retry = false;   ///< Whether the last gradients were too stale, so that the same rows come again.
  double rate_factor = 1;  ///< The factor by which the run's schedule multiplies all learning rates.
};

/// The steps by which one replica's gradients for one part of the model are sent and applied. `Exchange::Replica` calls
/// them in order, and each strategy overrides only those that it needs.
class Accessor {
 public:
  virtual ~Accessor() = default;

  /// Sends the replica's gradients.
  virtual void post(const ReplicaStep& /*step*/) {}
  /// Returns false if the step has to be retried. It follows `post` in fully asynchronous training.
  virtual bool accepted() { return true; }
  /// Writes the gradients that the other hosts need, for a part of which each host has a copy. It follows a barrier.
  virtual void write_remote_gradients(Writer& /*message*/) {}
  /// Applies the gradients, between that barrier and the next. `remote_gradients` has the messages of all replicas, or
  /// none on one host.
  virtual void update(const ReplicaStep& /*step*/, std::span<Reader> /*remote_gradients*/) {}
  /// Ends a run of steps. Afterwards the replica sees all updates of the first `steps`.
  virtual void catch_up(std::uint64_t /*steps*/) {}

  UpdateContext update_context(const ReplicaStep& step) const {
    return {step.steps_taken, step.rate_factor * rate_factor};
  }

  /// The factor by which a module's own scheduler multiplies this part's learning rate.
  double rate_factor = 1;
};

/// Gives one replica the dense parameters to compute with, and takes their gradients.
class LayerAccessor : public Accessor {
 public:
  /// Brings `weights` up to date for a step.
  virtual void pull(const ReplicaStep& /*step*/) {}
  /// Returns the weights, whose address never changes.
  virtual std::span<const float> weights() const = 0;
  /// Returns their moving average, or the weights themselves if there is none. Call it between steps.
  virtual std::vector<float> average() = 0;
  /// Returns zeros, to which one of the replica's threads adds its gradients. Each thread asks once a step. The rising
  /// ranges that the thread will `overwrite` are left as they are.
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

/// An embedding table in training, which can be read and copied between steps. If the table has a moving average, the
/// copies hold that.
class LiveTable : public EmbeddingTable {
 public:
  virtual std::uint64_t rows() const = 0;
  /// Returns a copy in memory.
  virtual FrozenTable snapshot() const = 0;
  /// Returns a copy whose parts are written to files in `folder`, and mapped from there. It throws `DivergedError` if a
  /// weight is not finite.
  virtual FrozenTable spool(const fs::path& folder) const = 0;
};

/// Gives one replica the rows of an embedding table that a step needs, and takes their gradients.
class TableAccessor : public Accessor {
 public:
  /// Reads the rows of `keys`, which may be none. New ids get their initial weights, and join the table with their
  /// first gradient. The result lasts until the next call.
  virtual const Lookup& pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) = 0;
  /// Promises that the next step's `pull` will ask for `keys`. It may follow a step's only `pull`.
  virtual void look_ahead(std::span<const std::uint64_t> /*keys*/, const ReplicaStep& /*step*/) {}
  /// Returns zeros, to which the replica adds the gradients of the rows of `lookup`. Call it once a step. `lookup` is
  /// the result of `pull`, or another with this accessor's shards, and must last until the step ends.
  virtual std::span<float> fresh_gradients(const Lookup& lookup) = 0;

  /// Says that the replica has written its rows itself, as they are after so many steps, which moving averages go by.
  virtual void skip_to(std::uint64_t steps_taken) = 0;

  virtual Sharding shards() const = 0;
  virtual const LiveTable& table() const = 0;
  /// Returns the table to score with between steps, whose rows are their moving averages if there are any.
  virtual const EmbeddingTable& average() const { return table(); }
};

}  // namespace shoal
