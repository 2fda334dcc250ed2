#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/network.h"
#include "base/wakeup_event.h"
#include "comm/secret.h"

// ZeroMQ sockets that only the holders of a secret can connect. Over TCP, CURVE authenticates both ends and encrypts.
// Each object belongs to one thread at a time, and to the process that made it.

namespace shoal {

/// ZeroMQ's thread. It must outlive its sockets.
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

/// The end that many connect to.
class ServerSocket {
 public:
  struct Message {
    std::string sender;
    std::string body;
  };

  /// It takes in `queue` messages from each client, or any number if that is 0. Then the client has to wait.
  ServerSocket(const Secret& secret, std::span<const Listener> listeners, int queue);

  /// Waits `seconds` at most, and less if `wakeup` rings. `message` keeps its memory from call to call.
  bool receive(Message& message, double seconds, const WakeupEvent* wakeup = nullptr);
  /// Never waits. False if the receiver is no longer connected.
  bool send(const std::string& receiver, std::string_view body);
  /// Lets closing take a moment, so that the last messages leave.
  void linger();

 private:
  void answer_gate();

  Secret secret_;
  SocketContext context_;
  SocketHandle gate_;  ///< ZeroMQ asks it whether to admit a client.
  SocketHandle socket_;
};

/// It connects, and connects again, in the background.
class ClientSocket {
 public:
  /// What became of the connection.
  enum class State { kNone, kOpen, kLost };

  /// `queue` is as for a server. Only a socket that is `watched` knows its `state`.
  ClientSocket(SocketContext& context, const std::string& endpoint, const Secret& secret, int queue, bool watched);
  ClientSocket(const ClientSocket&) = delete;
  ClientSocket& operator=(const ClientSocket&) = delete;
  ~ClientSocket();

  bool receive(std::string& body, double seconds, const WakeupEvent* wakeup = nullptr);
  /// False if the queue stayed full for `seconds`.
  bool send(std::string_view body, double seconds);
  State state();
  /// Connections in a row that the other end closed during the handshake, as `state` last saw.
  int refusals() const { return refusals_; }
  void linger();

 private:
  SocketHandle socket_;
  SocketHandle events_;
  State state_ = State::kNone;
  int refusals_ = 0;
};

}  // namespace shoal
