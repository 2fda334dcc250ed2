#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/wire.h"
#include "comm/sockets.h"
#include "server/protocol.h"

namespace shoal {

/// Where a server listens, and what messages call it.
struct ServerAddress {
  std::string name;
  std::string endpoint;
};

/// One thread's connections to a set of servers. Requests return tickets, so that work can go on until a reply is
/// needed.
class Client {
 public:
  using Ticket = std::uint64_t;
  /// Called many times a second during a wait, with the server's name. It throws to end the wait.
  using Poll = std::function<void(const char* awaited)>;

  struct Answer {
    std::uint64_t clock;
    Reader items;  ///< They last until the next `await`.
    std::size_t bytes;
  };

  /// It borrows `servers`.
  Client(const std::vector<ServerAddress>& servers, const Secret& secret, std::size_t worker, Poll poll);

  std::size_t servers() const { return servers_.size(); }
  /// Starts a request. Add its items, and `send` it.
  Writer& begin(Operation operation, std::uint32_t store, std::uint64_t least_clock = 0);
  /// Waits while the server is too far behind.
  Ticket send(std::size_t server);
  std::size_t request_size() const { return request_.bytes().size(); }
  /// Throws if the server reports an error, for this request or an earlier one.
  Answer await(std::size_t server, Ticket ticket);

 private:
  const std::vector<ServerAddress>& servers_;
  std::size_t worker_;
  Poll poll_;
  SocketContext context_;
  std::deque<ClientSocket> sockets_;
  Ticket tickets_ = 0;
  Writer request_;
  std::string reply_;
  std::map<Ticket, std::string> early_replies_;
};

/// Reads a reply of places and their rows. `use(slot, weights)` gets the slot among `slots` of each.
template <typename Use>
void read_places(Reader& reply, Range slots, std::size_t width, const Use& use) {
  const std::span<const std::uint32_t> places = reply.array<std::uint32_t>();
  const float* weights = reply.array<float>(places.size() * width).data();
  for (const std::uint32_t place : places) {
    if (place >= slots.size()) throw MalformedMessage("it has a row that was not asked for");
    use(slots.begin + place, std::exchange(weights, weights + width));
  }
}

}  // namespace shoal
