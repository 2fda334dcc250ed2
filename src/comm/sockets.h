#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/network.h"
#include "base/wakeup_event.h"
#include "comm/secret.h"

// Only the holders of a secret can connect these ZeroMQ sockets. Over TCP, CURVE authenticates both ends and encrypts.
// Each object belongs to one thread at a time, and to the process that made it.

namespace shoal {

/// Owns a ZeroMQ context and its I/O thread. It must outlive its sockets.
class SocketContext {
 public:
  SocketContext();
  SocketContext(const SocketContext&) = delete;
  SocketContext& operator=(const SocketContext&) = delete;
  ~SocketContext();

  void* handle() const { return handle_; }

 private:
  void* handle_;
};

using SocketHandle = std::unique_ptr<void, int (*)(void*)>;

/// Receives messages from any number of authenticated clients, and replies to each by its name.
class ServerSocket {
 public:
  /// A message that arrived, with the name of the client to reply to.
  struct Message {
    std::string sender;
    std::string body;
  };

  /// The socket queues up to `queue` messages from each client, who then has to wait. With 0 there is no limit.
  ServerSocket(const Secret& secret, std::span<const Listener> listeners, int queue);

  /// Waits for a message for `seconds` at most, or until `wakeup` is notified. `message` reuses its memory.
  bool receive(Message& message, double seconds, const WakeupEvent* wakeup = nullptr);
  /// Sends without waiting. Returns false if the receiver is no longer connected.
  bool send(const std::string& receiver, std::string_view body);
  /// Lets closing take a moment, so that the last messages leave.
  void linger();

 private:
  void answer_authentication();

  Secret secret_;
  SocketContext context_;
  SocketHandle authenticator_;  ///< The socket on which ZeroMQ asks whether to admit a client.
  SocketHandle socket_;
};

/// Exchanges messages with one `ServerSocket`. It connects, and reconnects, in the background.
class ClientSocket {
 public:
  /// Whether the connection has yet to be made, is open, or has been lost.
  enum class State { kNone, kOpen, kLost };

  /// `queue` limits the messages that wait to be sent. Only a socket that is `watched` knows its `state`.
  ClientSocket(SocketContext& context, const std::string& endpoint, const Secret& secret, int queue, bool watched);
  ClientSocket(const ClientSocket&) = delete;
  ClientSocket& operator=(const ClientSocket&) = delete;
  ~ClientSocket();

  bool receive(std::string& body, double seconds, const WakeupEvent* wakeup = nullptr);
  /// Returns false if the queue stayed full for `seconds`.
  bool send(std::string_view body, double seconds);
  State state();
  /// Returns how many connections in a row the server closed during the handshake, as of the last call of `state`.
  int refusals() const { return refusals_; }
  /// Returns the number of the open connection, from 1, or 0 if none is open. A new one may lead to another process.
  int connection() { return state() == State::kOpen ? connections_ : 0; }
  void linger();

 private:
  SocketHandle socket_;
  SocketHandle events_;
  State state_ = State::kNone;
  int refusals_ = 0;
  int connections_ = 0;
};

}  // namespace shoal
