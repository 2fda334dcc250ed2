#include "base/network.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <random>
#include <system_error>

#include "base/system.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

[[noreturn]] void fail(std::string_view action, int code = errno) {
  throw Error(fmt::format("cannot {}: {}.", action, std::generic_category().message(code)));
}

Addresses look_up(const std::string& name, int port, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

std::pair<std::string, int> numeric(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV)) {
    fail("read an address");
  }
  return {host.data(), std::stoi(port.data())};
}

std::pair<std::string, int> own_end(int fd) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0) fail("read an address");
  return numeric(reinterpret_cast<const sockaddr*>(&address), size);
}

/// Returns a socket that does not block and that no other program inherits, or -1.
int open_socket(int family, int type) {
  const int fd = socket(family, type, 0);
  if (fd >= 0) fcntl(fd, F_SETFD, FD_CLOEXEC), fcntl(fd, F_SETFL, O_NONBLOCK);
  return fd;
}

bool is_ipv6(const std::string& address) { return address.find(':') != std::string::npos; }

}  // namespace

std::optional<std::string> resolve(const std::string& name) {
  const Addresses found = look_up(name, 0, 0);
  const addrinfo* best = found.get();
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = found.get();
  return best != nullptr ? std::optional(numeric(best->ai_addr, best->ai_addrlen).first) : std::nullopt;
}

std::optional<std::string> address_toward(const std::string& peer) {
  const Addresses found = look_up(peer, 1, AI_NUMERICHOST);
  const int fd = found ? open_socket(found->ai_family, SOCK_DGRAM) : -1;
  if (fd < 0) return std::nullopt;
  std::optional<std::string> address;
  if (connect(fd, found->ai_addr, found->ai_addrlen) == 0) address = own_end(fd).first;
  close(fd);
  return address;
}

std::string any_address(const std::string& like) { return is_ipv6(like) ? "::" : "0.0.0.0"; }

std::string with_port(const std::string& address, int port) {
  return is_ipv6(address) ? fmt::format("[{}]:{}", address, port) : fmt::format("{}:{}", address, port);
}

std::string machine_identity() {
  const std::string identity = os::machine_identity();
  // What cannot be told is taken to be another host, which is slower but right.
  return identity.empty() ? fmt::format("{} {}", getpid(), std::random_device()()) : identity;
}

std::string host_identity() { return machine_identity() + os::container_identity(); }

std::map<std::string, std::string> own_addresses() {
  std::map<std::string, std::string> interfaces;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return interfaces;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    interfaces.emplace(numeric(each->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6)).first,
                       each->ifa_name);
  }
  return interfaces;
}

std::optional<std::string> interface_with(const std::string& address) {
  const std::map<std::string, std::string> interfaces = own_addresses();
  return interfaces.contains(address) ? std::optional(interfaces.at(address)) : std::nullopt;
}

void block_broken_pipe_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Listener Listener::tcp(const std::string& address, int port) {
  const std::string action = "listen on " + with_port(address, port);
  const Addresses found = look_up(address, port, AI_NUMERICHOST);
  if (!found) fail(action, EINVAL);
  Listener listener(open_socket(found->ai_family, SOCK_STREAM));
  const int on = 1;
  if (listener.fd_ < 0 || setsockopt(listener.fd_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.fd_, found->ai_addr, found->ai_addrlen) != 0 || listen(listener.fd_, SOMAXCONN) != 0) {
    fail(action);
  }
  listener.endpoint_ = "tcp://" + with_port(address, own_end(listener.fd_).second);
  return listener;
}

Listener Listener::local() {
  std::random_device random;
  const std::string path = os::local_socket_path(fmt::format("shoal-{}-{:08x}{:08x}", getpid(), random(), random()));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, path.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  Listener listener(open_socket(AF_UNIX, SOCK_STREAM));
  if (listener.fd_ < 0 || bind(listener.fd_, reinterpret_cast<const sockaddr*>(&address), size) != 0 ||
      listen(listener.fd_, SOMAXCONN) != 0) {
    fail("listen on a local socket");
  }
  listener.endpoint_ = path[0] == '\0' ? "ipc://@" + path.substr(1) : "ipc://" + path;
  return listener;
}

Listener::~Listener() {
  if (fd_ < 0) return;
  close(fd_);
  if (endpoint_.starts_with("ipc:///")) unlink(endpoint_.substr(endpoint_.find('/') + 2).c_str());
}

int Listener::duplicate() const {
  const int fd = fcntl(fd_, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) fail("open a socket");
  return fd;
}

}  // namespace shoal
