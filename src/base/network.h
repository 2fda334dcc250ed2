#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

// These functions ask the system about network addresses. All addresses here are numeric, in IPv4 or IPv6.

namespace shoal {

/// Returns the address of a host name, or nothing if the name is not known.
std::optional<std::string> resolve(const std::string& name);
/// Returns this host's own address on the route to `peer`, or nothing if there is no route. No packet is sent.
std::optional<std::string> address_toward(const std::string& peer);
/// Returns the wildcard address, which stands for all of this host's, in the family of `like`.
std::string any_address(const std::string& like);
/// Formats an address and a port, as in "10.0.0.1:29500" or "[::1]:29500".
std::string with_port(const std::string& address, int port);

/// Returns a text that is equal for processes that share both a kernel and a network.
std::string machine_identity();
/// Returns a text that is equal for those of them that may also share memory, which pods on their node's network may
/// not.
std::string host_identity();
/// Returns the name of the network interface of each of this host's addresses.
std::map<std::string, std::string> own_addresses();
/// Returns the name of the network interface that has this address.
std::optional<std::string> interface_with(const std::string& address);

/// Makes a write to a closed connection an error instead of a signal, on this thread and on those that it starts.
void block_broken_pipe_signal();

/// Owns a listening socket. The socket is opened before the process that serves it starts, so that clients can connect
/// at once.
class Listener {
 public:
  /// Port 0 takes a free one.
  static Listener tcp(const std::string& address, int port);
  /// Listens on a Unix socket, which only this host can reach.
  static Listener local();

  Listener(Listener&& other) noexcept : fd_(std::exchange(other.fd_, -1)), endpoint_(std::move(other.endpoint_)) {}
  Listener& operator=(Listener&&) = delete;
  ~Listener();

  /// Returns the socket's address as ZeroMQ spells it.
  const std::string& endpoint() const { return endpoint_; }
  /// Returns a copy of the descriptor, which the caller must close.
  int duplicate() const;

 private:
  explicit Listener(int fd) : fd_(fd) {}

  int fd_;
  std::string endpoint_;
};

}  // namespace shoal
