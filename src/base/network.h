#pragma once

#include <optional>
#include <string>
#include <utility>

// What the system knows of addresses. Those here are numeric: IPv4 or IPv6.

namespace shoal {

/// Unset if the name is not known.
std::optional<std::string> resolve(const std::string& name);
/// This host's own address on the way to `peer`. Nothing is sent. Unset if there is no way.
std::optional<std::string> address_toward(const std::string& peer);
/// The address that stands for all of this host's, in the family of `like`.
std::string any_address(const std::string& like);
/// Such as "10.0.0.1:29500" or "[::1]:29500".
std::string with_port(const std::string& address, int port);

/// Equal for processes that share both a kernel and a network.
std::string host_identity();
/// The name of the network interface that has this address.
std::optional<std::string> interface_with(const std::string& address);

/// Makes a write to a closed connection an error instead of a signal, on this thread and on those that it starts.
void block_broken_pipe_signal();

/// A listening socket. It is made before the process that serves it, so that clients can connect at once.
class Listener {
 public:
  /// Port 0 takes a free one.
  static Listener tcp(const std::string& address, int port);
  /// Only this host can reach it. It has no name in any file system, so it leaves nothing behind.
  static Listener local();

  Listener(Listener&& other) noexcept : fd_(std::exchange(other.fd_, -1)), endpoint_(std::move(other.endpoint_)) {}
  Listener& operator=(Listener&&) = delete;
  ~Listener();

  /// As ZeroMQ spells it.
  const std::string& endpoint() const { return endpoint_; }
  /// A copy of the descriptor, for the caller to close.
  int duplicate() const;

 private:
  explicit Listener(int fd) : fd_(fd) {}

  int fd_;
  std::string endpoint_;
};

}  // namespace shoal
