#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "comm/sockets.h"
#include "server/store.h"

namespace shoal {

/// A parameter server: it holds a shard of the model, answers pulls and applies pushed gradients.
///
/// One thread carries out the requests of all workers, each worker's in their order, except that a read which has to
/// wait for the other workers lets later ones pass. A malformed request changes nothing.
class Server {
 public:
  /// A server's index among all servers, and the facts of the run that it needs.
  struct Setup {
    std::size_t index = 0;
    std::size_t servers = 1;
    std::size_t workers = 1;
    std::uint64_t max_staleness = 0;
    std::uint64_t steps_taken = 0;  ///< The steps that the run took before the server started.
  };

  /// How many of a worker's messages may wait at each end of its connection before it is held back.
  static constexpr int kQueue = 16;

  Server(const Setup& setup, std::span<const StoreSpec> specs, ServerSocket& socket,
         const std::function<void()>& heartbeat);

  /// Serves until `heartbeat` throws.
  [[noreturn]] void run();

 private:
  /// One store of the server, with its clock and the requests that wait for that clock.
  struct StoreState {
    const StoreSpec& spec;
    std::unique_ptr<Store> store;
    std::uint64_t clock = 0;            ///< The steps whose gradients have all been applied.
    std::vector<std::uint64_t> pushes;  ///< The number of pushes that each worker has made.
    std::vector<std::string> held;      ///< Each worker's push, while it waits for those of the others.
    std::list<ServerSocket::Message> waiting;
  };

  /// Carries out a request, and replies with the error if that fails. It may take the message's body.
  void handle(ServerSocket::Message& message);
  void execute(ServerSocket::Message& message, const Request& request, Reader& items);
  void push_in_step(StoreState& state, std::size_t worker, const Push& push, const Gradients& gradients,
                    std::string& body);
  void release_waiting(StoreState& state);
  Writer& begin_reply(const Request& request, Outcome outcome, std::uint64_t clock);

  Setup setup_;
  ServerSocket& socket_;
  const std::function<void()>& heartbeat_;
  std::vector<StoreState> stores_;
  Writer reply_;
  std::vector<Gradients> terms_;
};

}  // namespace shoal
