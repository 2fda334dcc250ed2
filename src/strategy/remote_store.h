#pragma once

#include <algorithm>
#include <vector>

#include "comm/meter.h"
#include "server/client.h"
#include "strategy/accessors.h"

namespace shoal {

/// Sends one worker's pulls and pushes for one part of the model to all the servers that hold it. It keeps to the
/// part's consistency, and counts bytes and staleness.
class RemoteStore {
 public:
  /// The connection, the store's number on the servers, its consistency, and the counters to add to.
  struct Setup {
    Client& client;
    std::uint32_t store;
    Consistency consistency;
    std::uint64_t max_staleness;
    Meter& meter;
    std::atomic<std::uint64_t>& bytes;
  };
  using Tickets = std::vector<Client::Ticket>;  ///< One ticket for each server, or none.
  /// Adds the items of a request to a server.
  using Fill = std::function<void(std::size_t server, Writer& request)>;

  explicit RemoteStore(const Setup& setup)
      : setup_(setup), read_at_(setup.client.servers(), UINT64_MAX), unconfirmed_(setup.client.servers()) {}

  std::size_t servers() const { return unconfirmed_.size(); }
  Consistency consistency() const { return setup_.consistency; }
  /// Returns the clock that a store must have before it is read for the step that follows `steps_taken` others.
  std::uint64_t least_clock(std::uint64_t steps_taken) const;

  /// Returns the first server's clock at the latest read.
  std::uint64_t last_clock() const { return last_clock_; }

  Tickets request(Operation operation, std::uint64_t least_clock, const Fill& fill = {});
  /// Waits for the replies, and empties `tickets`. Returns each server's clock.
  std::vector<std::uint64_t> receive(Tickets& tickets, const std::function<void(std::size_t, Reader&)>& use = {});
  /// Notes that the step computes with weights that were read at these clocks.
  void note_read(const ReplicaStep& step, const std::vector<std::uint64_t>& clocks);

  /// Pushes to each server that has not yet accepted this batch's gradients. `fill` adds the keys and the values.
  void push(const ReplicaStep& step, double rate_factor, const Fill& fill);
  /// Waits for the replies to an asynchronous push, and returns whether all servers applied it.
  bool accepted();

 private:
  Client::Ticket send(std::size_t server);

  Setup setup_;
  std::uint64_t last_clock_ = 0;
  std::vector<std::uint64_t> read_at_;       ///< Each server's clock at this step's earliest read.
  std::vector<Client::Ticket> unconfirmed_;  ///< Each server's ticket for the last push, or 0 once that was accepted.
};

}  // namespace shoal
