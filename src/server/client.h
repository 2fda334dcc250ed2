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

/// The endpoint at which a parameter server listens, and its name for error messages.
struct ServerAddress {
  std::string name;
  std::string endpoint;
};

/// Sends one thread's requests to a set of parameter servers. A request returns a ticket, so that work can go on until
/// the reply is needed.
class Client {
 public:
  using Ticket = std::uint64_t;
  /// This is called many times a second during a wait, with the server's name. It throws to end the wait.
  using Poll = std::function<void(const char* awaited)>;

  /// A server's reply to a request: the store's clock, the payload and the size of the message.
  struct Answer {
    std::uint64_t clock;
    Reader items;  ///< The payload, which lasts until the next `await`.
    std::size_t bytes;
  };

  /// The client borrows `servers`.
  Client(const std::vector<ServerAddress>& servers, const Secret& secret, std::size_t worker, Poll poll);

  std::size_t servers() const { return servers_.size(); }
  /// Starts a request. Add its items, and `send` it.
  Writer& begin(Operation operation, std::uint32_t store, std::uint64_t least_clock = 0);
  /// Sends the request that was begun last. It waits while the server's queue is full.
  Ticket send(std::size_t server);
  std::size_t request_size() const { return request_.bytes().size(); }
  /// Waits for the reply to `ticket`. It throws if the server reports an error, for this request or an earlier one.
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

/// Reads a reply that lists rows by their index in the request. It calls `use(slot, weights)` for each row, with its
/// slot among `slots`.
template <typename Use>
void read_found_rows(Reader& reply, Range slots, std::size_t width, const Use& use) {
  const std::span<const std::uint32_t> places = reply.array<std::uint32_t>();
  const float* weights = reply.array<float>(places.size() * width).data();
  for (const std::uint32_t place : places) {
    if (place >= slots.size()) throw MalformedMessage("it has a row that was not asked for");
    use(slots.begin + place, std::exchange(weights, weights + width));
  }
}

}  // namespace shoal
