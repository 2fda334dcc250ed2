#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/hosts.h"
#include "comm/lost.h"

namespace gloo::transport {
class Context;
class Device;
class UnboundBuffer;
}  // namespace gloo::transport

namespace shoal {

/// Thrown when the connection to another host breaks, most likely because of a failure there.
class ConnectionLost : public WorkerLost {
 public:
  using WorkerLost::WorkerLost;
};

/// Connects the supervisors of all hosts with Gloo, and runs collectives between them. The connections are neither
/// encrypted nor authenticated. Gloo's own algorithms cannot be interrupted, so the collectives use its sends and
/// receives.
///
/// Threads may make calls at once, each on a channel of its own. A call has no deadline, but `abort` ends it.
class Mesh {
 public:
  /// Listens on `address`. docs/guides/hosts.md says for how long.
  Mesh(const Hosts& hosts, const std::string& address, double connect_seconds);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  /// Returns the addresses that the other hosts need in order to `connect` to this one.
  std::string addresses() const;
  void connect(const std::vector<std::string>& all_addresses);

  /// Returns an unused channel. All hosts must ask for their channels in the same order.
  std::uint64_t new_channel() { return channels_++; }
  /// Works as `Hosts::all_to_all` does, and adds the bytes that left this host to `sent`.
  std::vector<std::string> all_to_all(std::uint64_t channel, const std::vector<std::string_view>& outgoing,
                                      std::uint64_t& sent);
  /// Sends a message to one other host. It returns only once that host has begun to `receive` it, so a host never holds
  /// more messages than it has asked for.
  void send(std::uint64_t channel, std::size_t host, std::string_view message);
  std::string receive(std::uint64_t channel, std::size_t host);
  /// Replaces `values` with their sums, which are the same on all hosts. Each host adds up one part, in host order, and
  /// sends it to the others, which moves as many bytes as a ring does, in two rounds. Returns the bytes that left this
  /// host.
  std::uint64_t all_reduce(std::uint64_t channel, std::span<float> values, Buffer<float>& scratch);

  /// Makes all calls, now and later, throw `Aborted`.
  void abort();
  /// Returns the host that a call last waited for.
  std::size_t awaited_host() const { return awaited_; }

 private:
  /// The bytes to send to one host, and the buffer for those that come from it.
  struct Transfer {
    std::string_view out;
    std::span<char> in;
  };
  class Pending;

  /// Carries out one transfer for each host, and returns the bytes sent.
  std::uint64_t exchange(std::uint64_t channel, std::span<const Transfer> transfers);
  void transfer(std::uint64_t channel, std::size_t host, Transfer only);
  void with_peer(std::size_t host, std::string_view failure, const std::function<void()>& action) const;

  const Hosts& hosts_;
  std::shared_ptr<gloo::transport::Device> device_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::uint64_t channels_ = 0;
  std::atomic<std::size_t> awaited_ = 0;

  std::mutex mutex_;
  std::set<gloo::transport::UnboundBuffer*> pending_;
  bool aborted_ = false;
};

}  // namespace shoal
