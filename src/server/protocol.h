#pragma once

#include <cstdint>

// These are the messages between workers and parameter servers. A request is a `Request` followed by its operation's
// items. A reply is a `Reply` followed by the operation's result, or by the text of an error.

namespace shoal {

/// When a server applies the gradients of one part of the model, and how long reads wait for them.
enum class Consistency : std::uint8_t {
  kSync,  ///< The server sums the gradients of all workers for a step, and applies them together.
  /// The server applies each worker's gradients at once. Workers share each step, and reads wait for the slowest.
  kBoundedStaleness,
  /// The server applies each batch's gradients at once, unless they have become too stale. Nothing waits.
  kAsync,
};

/// What a request asks a parameter server to do.
enum class Operation : std::uint32_t {
  /// Takes keys, and returns their weights, or the initial ones for new keys. A store of dense parameters takes no
  /// keys, and returns all its weights.
  kPull,
  /// Works as `kPull` does, and the server remembers the keys for the worker's next `kRefresh`.
  kPullEarly,
  /// Returns the indices, among the remembered keys, of the rows that the last update changed, and their weights.
  kRefresh,
  /// Takes a `Push`, keys and their gradients. Only under `Consistency::kAsync` is there a reply, which is a
  /// `PushResult`.
  kPush,
  /// Takes keys, and returns the indices of those that the table has, and their weights. A store of dense parameters
  /// takes no keys, and returns all its weights. This and the next two give the moving average, if there is one.
  kFind,
  /// Takes a cursor, and returns the table's number of rows, the next cursor, some keys in order and their weights.
  kPage,
  /// Takes a path, writes the table there, and returns its number of rows and the checksums of the file and of its
  /// blocks. It returns nothing if the server cannot see the folder.
  kWrite,
  /// Takes a number of steps, and moves the store's clock on to it. The worker has written the rows itself.
  kSkipTo,
};

/// The header of a worker's request to a parameter server.
struct Request {
  Operation operation = Operation::kPull;
  std::uint32_t store = 0;
  std::uint64_t worker = 0;
  std::uint64_t ticket = 0;
  std::uint64_t least_clock = 0;  ///< The request waits until the store has applied this many steps.
};

/// The header of the gradients that a worker pushes to a parameter server.
struct Push {
  std::uint64_t steps_taken = 0;
  std::uint64_t read_at = 0;  ///< The store's clock when the weights behind the gradients were read.
  double share = 1;           ///< The worker's fraction of the batch's rows.
  double rate_factor = 1;     ///< The factor by which a schedule multiplies the learning rate.
};

/// An asynchronous server's reply to pushed gradients: whether it applied them, and how many steps stale they were.
struct PushResult {
  std::uint64_t accepted = 0;
  std::uint64_t staleness = 0;
};

/// Whether a request succeeded, failed, or met a weight that is not finite.
enum class Outcome : std::uint64_t { kDone, kFailed, kDiverged };

/// The header of a parameter server's reply, with the ticket of the request that it answers.
struct Reply {
  std::uint64_t ticket = 0;
  Outcome outcome = Outcome::kDone;
  std::uint64_t clock = 0;
};

}  // namespace shoal
