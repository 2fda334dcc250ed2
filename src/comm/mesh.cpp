#include "comm/mesh.h"

#include <fmt/format.h>
#include <gloo/transport/context.h>

#ifdef __APPLE__
#include <gloo/transport/uv/device.h>
#else
#include <gloo/transport/tcp/device.h>
#endif

#include <chrono>
#include <deque>
#include <future>

#include "base/messages.h"
#include "base/network.h"
#include "base/safetensors.h"
#include "base/wire.h"
#include "comm/aborted.h"
#include "kernels/elementwise.h"

namespace shoal {
namespace {

// Gloo's own transport for TCP is built on Linux's epoll.
#ifdef __APPLE__
namespace transport = gloo::transport::uv;
#else
namespace transport = gloo::transport::tcp;
#endif

constexpr std::chrono::hours kNoDeadline(24 * 365);

template <typename T>
std::span<char> writable_bytes(std::span<T> values) {
  return {reinterpret_cast<char*>(values.data()), values.size_bytes()};
}

}  // namespace

/// One Gloo send or receive that is under way, registered with the mesh so that `abort` can end it.
class Mesh::Pending {
 public:
  Pending(Mesh& mesh, std::size_t host, const char* data, std::size_t size, bool sends)
      : mesh_(mesh),
        host_(host),
        sends_(sends),
        buffer_(mesh.context_->createUnboundBuffer(const_cast<char*>(data), size)) {
    const std::lock_guard lock(mesh.mutex_);
    if (mesh.aborted_) throw Aborted();
    mesh.pending_.insert(buffer_.get());
  }
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() {
    const std::lock_guard lock(mesh_.mutex_);
    mesh_.pending_.erase(buffer_.get());
  }

  void start(std::uint64_t channel) {
    const auto peer = static_cast<int>(host_);
    mesh_.with_peer(host_, kLost, [&] { sends_ ? buffer_->send(peer, channel) : buffer_->recv(peer, channel); });
  }

  void finish() {
    mesh_.awaited_ = host_;
    bool done = false;
    mesh_.with_peer(host_, kLost,
                    [&] { done = sends_ ? buffer_->waitSend(kNoDeadline) : buffer_->waitRecv(kNoDeadline); });
    if (!done) throw Aborted();
  }

 private:
  static constexpr std::string_view kLost = "lost its connection to";

  Mesh& mesh_;
  std::size_t host_;
  bool sends_;
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer_;
};

Mesh::Mesh(const Hosts& hosts, const std::string& address, double connect_seconds) : hosts_(hosts) {
  try {
    // Gloo's thread inherits the blocked signal.
    device_ = std::async(std::launch::async, [&] {
                block_broken_pipe_signal();
                transport::attr where;
                where.hostname = address;
                return transport::CreateDevice(where);
              }).get();
    context_ = device_->createContext(static_cast<int>(hosts.self()), static_cast<int>(hosts.count()));
    // Gloo waits five times as long for a connection.
    context_->setTimeout(std::chrono::milliseconds(1 + static_cast<long>(connect_seconds * 200)));
    for (std::size_t host = 0; host < hosts.count(); ++host) {
      if (host != hosts.self()) context_->createPair(static_cast<int>(host));
    }
  } catch (const std::exception& error) {
    throw Error(fmt::format("cannot listen on {} for the other hosts: {}", address, error.what()));
  }
}

Mesh::~Mesh() = default;

std::string Mesh::addresses() const {
  Writer addresses;
  for (std::size_t host = 0; host < hosts_.count(); ++host) {
    addresses.put_array(host == hosts_.self() ? std::vector<char>()
                                              : context_->getPair(static_cast<int>(host))->address().bytes());
  }
  return addresses.take();
}

void Mesh::connect(const std::vector<std::string>& all_addresses) {
  for (std::size_t host = 0; host < hosts_.count(); ++host) {
    if (host == hosts_.self()) continue;
    Reader addresses(all_addresses[host]);
    for (std::size_t other = 0; other < hosts_.self(); ++other) addresses.text();
    const std::string_view address = addresses.text();
    with_peer(host, "cannot connect to", [&] {
      context_->getPair(static_cast<int>(host))->connect({address.begin(), address.end()});
    });
  }
}

void Mesh::with_peer(std::size_t host, std::string_view failure, const std::function<void()>& action) const {
  try {
    action();
  } catch (const std::exception& error) {
    // Gloo starts its messages with a place in its source.
    const std::string_view detail = error.what();
    const int rank = hosts_.leader_of(host);
    throw ConnectionLost(
        rank, format_message("{} {} rank {}: {}.", Message::rank(hosts_.leader_of(hosts_.self())), failure, rank,
                             detail.substr(detail.starts_with('[') ? detail.find("] ") + 2 : 0)));
  }
}

std::uint64_t Mesh::exchange(std::uint64_t channel, std::span<const Transfer> transfers) {
  block_broken_pipe_signal();
  std::deque<Pending> pending;
  std::uint64_t sent = 0;
  // Each host starts with another peer, so that they do not all send to the same one.
  for (const bool sends : {false, true}) {
    for (std::size_t offset = 1; offset < hosts_.count(); ++offset) {
      const std::size_t host = (hosts_.self() + offset) % hosts_.count();
      const auto [out, in] = transfers[host];
      const std::size_t size = sends ? out.size() : in.size();
      if (size > 0) pending.emplace_back(*this, host, sends ? out.data() : in.data(), size, sends).start(channel);
      sent += sends ? size : 0;
    }
  }
  for (Pending& each : pending) each.finish();
  return sent;
}

std::vector<std::string> Mesh::all_to_all(std::uint64_t channel, const std::vector<std::string_view>& outgoing,
                                          std::uint64_t& sent) {
  const std::size_t count = hosts_.count();
  std::vector<std::array<std::uint64_t, 2>> sizes(count);
  std::vector<Transfer> transfers(count);
  for (std::size_t host = 0; host < count; ++host) {
    sizes[host][0] = outgoing[host].size();
    transfers[host] = {bytes_of<std::uint64_t>(std::span(sizes[host]).first(1)),
                       writable_bytes(std::span(sizes[host]).last(1))};
  }
  sent += exchange(channel, transfers);

  std::vector<std::string> incoming(count);
  for (std::size_t host = 0; host < count; ++host) {
    incoming[host].resize(sizes[host][1]);
    transfers[host] = {outgoing[host], incoming[host]};
  }
  sent += exchange(channel, transfers);
  incoming[hosts_.self()] = outgoing[hosts_.self()];
  return incoming;
}

void Mesh::send(std::uint64_t channel, std::size_t host, std::string_view message) {
  const std::uint64_t size = message.size();
  transfer(channel, host, {.out = bytes_of(std::span(&size, 1))});
  transfer(channel, host, {.out = message});
}

std::string Mesh::receive(std::uint64_t channel, std::size_t host) {
  std::uint64_t size = 0;
  transfer(channel, host, {.in = writable_bytes(std::span(&size, 1))});
  std::string message(size, '\0');
  transfer(channel, host, {.in = message});
  return message;
}

void Mesh::transfer(std::uint64_t channel, std::size_t host, Transfer only) {
  std::vector<Transfer> transfers(hosts_.count());
  transfers[host] = only;
  exchange(channel, transfers);
}

std::uint64_t Mesh::all_reduce(std::uint64_t channel, std::span<float> values, Buffer<float>& scratch) {
  const std::size_t count = hosts_.count();
  const auto part = [&](std::size_t host) {
    const Range range = share({0, values.size()}, host, count);
    return values.subspan(range.begin, range.size());
  };
  const std::span<float> own = part(hosts_.self());
  scratch.resize(count * own.size());
  std::vector<const float*> terms(count);
  std::vector<Transfer> transfers(count);
  for (std::size_t host = 0; host < count; ++host) {
    const std::span<float> term(scratch.data() + host * own.size(), own.size());
    if (host == hosts_.self()) std::copy(own.begin(), own.end(), term.begin());
    terms[host] = term.data();
    transfers[host] = {bytes_of<float>(part(host)), writable_bytes(term)};
  }
  const std::uint64_t sent = exchange(channel, transfers);
  kernels::sum(terms, 0, own);
  for (std::size_t host = 0; host < count; ++host) transfers[host] = {bytes_of<float>(own), writable_bytes(part(host))};
  return sent + exchange(channel, transfers);
}

void Mesh::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  for (gloo::transport::UnboundBuffer* buffer : pending_) {
    buffer->abortWaitRecv();
    buffer->abortWaitSend();
  }
}

}  // namespace shoal
