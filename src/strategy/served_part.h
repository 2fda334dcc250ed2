#pragma once

#include <algorithm>
#include <vector>

#include "comm/meter.h"
#include "server/client.h"
#include "strategy/accessors.h"

namespace shoal {

/// One worker's requests for one store on all servers. It keeps to the pace, and counts bytes and staleness.
class ServedPart {
 public:
  struct Setup {
    Client& client;
    std::uint32_t store;
    Consistency consistency;
    std::uint64_t max_staleness;
    Meter& meter;
    std::atomic<std::uint64_t>& bytes;
  };
  using Tickets = std::vector<Client::Ticket>;  ///< One for each server, or none.
  /// Adds the items of a request to a server.
  using Fill = std::function<void(std::size_t server, Writer& request)>;

  explicit ServedPart(const Setup& setup)
      : setup_(setup), read_at_(setup.client.servers(), UINT64_MAX), owed_(setup.client.servers()) {}

  std::size_t servers() const { return owed_.size(); }
  Consistency consistency() const { return setup_.consistency; }
  /// The clock that a store must have before it is read for the step that follows `steps_taken` others.
  std::uint64_t least_clock(std::uint64_t steps_taken) const;

  /// The first server's, at the latest read.
  std::uint64_t last_clock() const { return last_clock_; }

  Tickets request(Operation operation, std::uint64_t least_clock, const Fill& fill = {});
  /// Waits for the replies, and empties `tickets`. Returns each server's clock.
  std::vector<std::uint64_t> receive(Tickets& tickets, const std::function<void(std::size_t, Reader&)>& use = {});
  /// Says that the turn computes with what was read at these clocks.
  void note_read(const ReplicaStep& step, const std::vector<std::uint64_t>& clocks);

  /// Pushes to each server that has not yet accepted this batch's gradients. `fill` adds the keys and the values.
  void push(const ReplicaStep& step, double rate_factor, const Fill& fill);
  bool accepted();

 private:
  Client::Ticket send(std::size_t server);

  Setup setup_;
  std::uint64_t last_clock_ = 0;
  std::vector<std::uint64_t> read_at_;  ///< The earliest of this turn.
  std::vector<Client::Ticket> owed_;    ///< Of the last push, or 0 once it was accepted.
};

}  // namespace shoal
