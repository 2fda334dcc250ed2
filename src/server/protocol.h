#pragma once

#include <cstdint>

// What workers and servers say to each other. A request is a `Request` and its operation's items. A reply is a `Reply`
// and the items named here after the colon, or the text of an error.

namespace shoal {

/// How a server paces the updates of one part of the model.
enum class Consistency : std::uint8_t {
  kSync,              ///< It sums the gradients of all workers for a step, and applies them together.
  kBoundedStaleness,  ///< It applies each worker's at once. The workers share each step, and reads wait for the
                      ///< slowest.
  kAsync,             ///< It applies each batch's at once, unless they have become too stale. Nothing waits.
};

enum class Operation : std::uint32_t {
  /// Keys: their weights, as training starts them if need be. A store of layers takes no keys and gives all weights.
  kPull,
  /// As `kPull`, and the server remembers the keys for the worker's next `kRefresh`.
  kPullEarly,
  /// Nothing: the places among those keys of the rows that the last update changed, and their weights.
  kRefresh,
  /// A `Push`, keys and their gradients: nothing or, at the free pace, a `Verdict`.
  kPush,
  /// Keys: the places among them of those that the table has, and their weights.
  kFind,
  /// A cursor: the table's number of rows, the next cursor, keys in order and their weights.
  kPage,
  /// A path: the table's number of rows and the checksum of the file written there. Nothing if the folder is unknown.
  kWrite,
};

struct Request {
  Operation operation = Operation::kPull;
  std::uint32_t store = 0;
  std::uint64_t worker = 0;
  std::uint64_t ticket = 0;
  std::uint64_t least_clock = 0;  ///< The request waits until the store has taken in so many steps.
};

struct Push {
  std::uint64_t steps_taken = 0;
  std::uint64_t read_at = 0;  ///< The store's clock when the weights behind the gradients were read.
  double share = 1;           ///< Of the batch's rows.
  double rate_factor = 1;     ///< What a schedule has made of the learning rate.
};

struct Verdict {
  std::uint64_t accepted = 0;
  std::uint64_t staleness = 0;
};

enum class Outcome : std::uint64_t { kDone, kFailed, kDiverged };

struct Reply {
  std::uint64_t ticket = 0;
  Outcome outcome = Outcome::kDone;
  std::uint64_t clock = 0;
};

}  // namespace shoal
