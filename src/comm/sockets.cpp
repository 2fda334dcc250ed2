#include "comm/sockets.h"

#include <fmt/format.h>
#include <zmq.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "shoal/error.h"

namespace shoal {
namespace {

constexpr int kLingerMilliseconds = 2000;

void check(bool succeeded, std::string_view action) {
  if (!succeeded) throw Error(fmt::format("cannot {}: {}.", action, zmq_strerror(zmq_errno())));
}

void set(const SocketHandle& socket, int option, const void* value, std::size_t size) {
  check(zmq_setsockopt(socket.get(), option, value, size) == 0, "set up a socket");
}
void set(const SocketHandle& socket, int option, int value) { set(socket, option, &value, sizeof value); }
void set(const SocketHandle& socket, int option, const Secret::Key& key) {
  set(socket, option, key.data(), key.size());
}
void set(const SocketHandle& socket, int option, std::string_view text) {
  set(socket, option, text.data(), text.size());
}

SocketHandle open(const SocketContext& context, int type) {
  SocketHandle socket(zmq_socket(context.handle(), type), zmq_close);
  check(socket != nullptr, "open a socket");
  set(socket, ZMQ_LINGER, 0);
  return socket;
}

bool is_local(std::string_view endpoint) { return endpoint.starts_with("ipc:"); }
bool is_ipv6(std::string_view endpoint) { return endpoint.starts_with("tcp://["); }
long milliseconds(double seconds) { return std::lround(std::ceil(seconds * 1000)); }

/// Whether a part of a message was received, and whether more parts follow it.
enum class Part { kNone, kLast, kMore };

/// Receives one part of a message, if one has arrived.
Part receive_part(const SocketHandle& socket, std::string& into) {
  zmq_msg_t part;
  zmq_msg_init(&part);
  const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> closer(&part, zmq_msg_close);
  while (zmq_msg_recv(&part, socket.get(), ZMQ_DONTWAIT) < 0) {
    if (zmq_errno() == EAGAIN) return Part::kNone;
    check(zmq_errno() == EINTR, "receive a message");
  }
  into.assign(static_cast<const char*>(zmq_msg_data(&part)), zmq_msg_size(&part));
  return zmq_msg_more(&part) != 0 ? Part::kMore : Part::kLast;
}

/// Receives all parts of a message. The result is empty if none has arrived.
std::vector<std::string> receive_parts(const SocketHandle& socket) {
  std::vector<std::string> parts;
  std::string part;
  for (Part got = Part::kMore; got == Part::kMore && (got = receive_part(socket, part)) != Part::kNone;)
    parts.push_back(part);
  return parts;
}

/// Receives a body. The run's members send it in one part, so a body of several parts is dropped.
bool receive_body(const SocketHandle& socket, std::string& body) {
  const Part got = receive_part(socket, body);
  if (got == Part::kMore) receive_parts(socket);
  return got == Part::kLast;
}

bool send_part(const SocketHandle& socket, std::string_view part, int flags) {
  while (zmq_send(socket.get(), part.data(), part.size(), flags | ZMQ_DONTWAIT) < 0) {
    if (zmq_errno() == EAGAIN || zmq_errno() == EHOSTUNREACH) return false;
    check(zmq_errno() == EINTR, "send a message");
  }
  return true;
}

void wait(std::span<zmq_pollitem_t> items, double seconds) {
  check(zmq_poll(items.data(), static_cast<int>(items.size()), milliseconds(seconds)) >= 0 || zmq_errno() == EINTR,
        "wait for a message");
}

zmq_pollitem_t readable(const SocketHandle& socket) { return {socket.get(), 0, ZMQ_POLLIN, 0}; }
zmq_pollitem_t notified(const WakeupEvent* wakeup) {
  return {nullptr, wakeup != nullptr ? wakeup->fd() : -1, ZMQ_POLLIN, 0};
}

}  // namespace

SocketContext::SocketContext() {
  // ZeroMQ aborts the process if it cannot start its two threads. This throws instead.
  std::async(std::launch::async, [] { std::thread([] {}).join(); }).get();
  handle_ = zmq_ctx_new();
  check(handle_ != nullptr, "open a socket");
  zmq_ctx_set(handle_, ZMQ_MAX_SOCKETS, 8192);
}

SocketContext::~SocketContext() {
  while (zmq_ctx_term(handle_) != 0 && zmq_errno() == EINTR) {
  }
}

ServerSocket::ServerSocket(const Secret& secret, std::span<const Listener> listeners, int queue)
    : secret_(secret), authenticator_(open(context_, ZMQ_REP)), socket_(open(context_, ZMQ_ROUTER)) {
  check(zmq_bind(authenticator_.get(), "inproc://zeromq.zap.01") == 0, "set up a socket");
  set(socket_, ZMQ_ZAP_DOMAIN, "shoal");
  set(socket_, ZMQ_ROUTER_MANDATORY, 1);
  set(socket_, ZMQ_ROUTER_HANDOVER, 1);
  set(socket_, ZMQ_RCVHWM, queue);
  set(socket_, ZMQ_SNDHWM, 0);
  for (const Listener& listener : listeners) {
    // Each endpoint keeps the settings that hold when it is bound.
    if (is_local(listener.endpoint())) {
      set(socket_, ZMQ_PLAIN_SERVER, 1);
    } else {
      set(socket_, ZMQ_CURVE_SERVER, 1);
      set(socket_, ZMQ_CURVE_SECRETKEY, secret.server_private);
    }
    set(socket_, ZMQ_IPV6, is_ipv6(listener.endpoint()) ? 1 : 0);
    set(socket_, ZMQ_USE_FD, listener.duplicate());
    check(zmq_bind(socket_.get(), listener.endpoint().c_str()) == 0, "listen on " + listener.endpoint());
  }
}

bool ServerSocket::receive(Message& message, double seconds, const WakeupEvent* wakeup) {
  std::array items = {readable(socket_), readable(authenticator_), notified(wakeup)};
  wait(std::span(items).first(wakeup != nullptr ? 3 : 2), seconds);
  if (items[1].revents != 0) answer_authentication();
  return receive_part(socket_, message.sender) == Part::kMore && receive_body(socket_, message.body);
}

void ServerSocket::answer_authentication() {
  // The parts are those of ZeroMQ's authentication protocol. CURVE alone would admit any client.
  constexpr std::size_t kMechanism = 5;
  const std::vector<std::string> request = receive_parts(authenticator_);
  if (request.size() <= kMechanism) return;
  const bool admitted = request[kMechanism] == "CURVE"
                            ? Secret::matches(secret_.client_public, request.back())
                            : request[kMechanism] == "PLAIN" && Secret::matches(secret_.password, request.back());
  const std::array<std::string_view, 6> reply = {"1.0", request[1], admitted ? "200" : "400", "", "", ""};
  for (std::size_t i = 0; i < reply.size(); ++i)
    send_part(authenticator_, reply.at(i), i + 1 < reply.size() ? ZMQ_SNDMORE : 0);
}

bool ServerSocket::send(const std::string& receiver, std::string_view body) {
  return send_part(socket_, receiver, ZMQ_SNDMORE) && send_part(socket_, body, 0);
}

void ServerSocket::linger() { set(socket_, ZMQ_LINGER, kLingerMilliseconds); }

ClientSocket::ClientSocket(SocketContext& context, const std::string& endpoint, const Secret& secret, int queue,
                           bool watched)
    : socket_(open(context, ZMQ_DEALER)), events_(nullptr, zmq_close) {
  const std::string name = Secret::random().substr(0, 16);
  set(socket_, ZMQ_ROUTING_ID, name);
  set(socket_, ZMQ_SNDHWM, queue);
  set(socket_, ZMQ_RCVHWM, 0);
  set(socket_, ZMQ_IPV6, is_ipv6(endpoint) ? 1 : 0);
  set(socket_, ZMQ_RECONNECT_IVL, 25);
  set(socket_, ZMQ_RECONNECT_IVL_MAX, 200);
  if (is_local(endpoint)) {
    set(socket_, ZMQ_PLAIN_USERNAME, "shoal");
    set(socket_, ZMQ_PLAIN_PASSWORD, secret.password);
  } else {
    set(socket_, ZMQ_CURVE_SERVERKEY, secret.server_public);
    set(socket_, ZMQ_CURVE_PUBLICKEY, secret.client_public);
    set(socket_, ZMQ_CURVE_SECRETKEY, secret.client_private);
  }
  if (watched) {
    constexpr int kEvents = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED;
    const std::string pipe = "inproc://" + name;
    events_ = open(context, ZMQ_PAIR);
    set(events_, ZMQ_RCVHWM, 0);
    check(
        zmq_socket_monitor(socket_.get(), pipe.c_str(), kEvents) == 0 && zmq_connect(events_.get(), pipe.c_str()) == 0,
        "watch a socket");
  }
  check(zmq_connect(socket_.get(), endpoint.c_str()) == 0, "connect to " + endpoint);
}

ClientSocket::~ClientSocket() {
  // ZeroMQ's thread would wait for ever to report an event to a socket that is closed.
  if (events_) zmq_socket_monitor(socket_.get(), nullptr, 0);
}

bool ClientSocket::receive(std::string& body, double seconds, const WakeupEvent* wakeup) {
  if (receive_body(socket_, body)) return true;
  std::array items = {readable(socket_), notified(wakeup)};
  wait(std::span(items).first(wakeup != nullptr ? 2 : 1), seconds);
  return receive_body(socket_, body);
}

bool ClientSocket::send(std::string_view body, double seconds) {
  if (send_part(socket_, body, 0)) return true;
  zmq_pollitem_t writable{socket_.get(), 0, ZMQ_POLLOUT, 0};
  wait({&writable, 1}, seconds);
  return send_part(socket_, body, 0);
}

ClientSocket::State ClientSocket::state() {
  for (std::vector<std::string> parts; !(parts = receive_parts(events_)).empty();) {
    std::uint16_t event = 0;
    std::memcpy(&event, parts[0].data(), sizeof event);
    const bool opened = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    refusals_ = opened || state_ == State::kOpen ? 0 : refusals_ + 1;
    connections_ += opened ? 1 : 0;
    state_ = opened ? State::kOpen : State::kLost;
  }
  return state_;
}

void ClientSocket::linger() { set(socket_, ZMQ_LINGER, kLingerMilliseconds); }

}  // namespace shoal
