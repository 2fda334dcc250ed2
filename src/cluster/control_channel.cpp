#include "cluster/control_channel.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "base/wire.h"

namespace shoal {
namespace {

constexpr double kHeartbeatSeconds = 0.1;

}  // namespace

ControlChannel::ControlChannel(Rendezvous rendezvous, int rank, double timeout)
    : rendezvous_(std::move(rendezvous)), rank_(rank), timeout_(timeout) {
  if (rank != 0) peers_[0];
  for (std::size_t other = 1; other < rendezvous_.senders.size(); ++other) {
    if (!rendezvous_.senders[other].empty()) peers_[static_cast<int>(other)];
  }
  thread_ = std::jthread([this] {
    try {
      run();
    } catch (const std::exception&) {
      announce(Failure::of(std::current_exception(), rank_));
    }
  });
}

ControlChannel::~ControlChannel() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  wakeup_.notify();
}

void ControlChannel::send(int rank, std::string_view message) {
  const std::lock_guard lock(mutex_);
  enqueue(rank, Writer().put(Kind::kMessage).put_array(message).take());
}

std::optional<std::string> ControlChannel::receive(int rank, double seconds) {
  std::unique_lock lock(mutex_);
  std::deque<std::string>& inbox = peers_.at(rank).inbox;
  changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return !inbox.empty() || failure_; });
  if (inbox.empty()) return std::nullopt;
  std::string message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

void ControlChannel::announce(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  fail(failure);
}

void ControlChannel::check(double seconds) {
  std::unique_lock lock(mutex_);
  if (seconds > 0)
    changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return failure_.has_value(); });
  if (failure_) failure_->raise();
}

void ControlChannel::leave() {
  const std::lock_guard lock(mutex_);
  for (const auto& [rank, peer] : peers_) enqueue(rank, Writer().put(Kind::kLeave).take());
}

void ControlChannel::ask_to_stop() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_asked_to_stop_, true)) enqueue(0, Writer().put(Kind::kStop).take());
}

std::optional<int> ControlChannel::who_asked_to_stop() {
  const std::lock_guard lock(mutex_);
  return asked_to_stop_;
}

bool ControlChannel::has_late_joiner() {
  // A late rank repeats its request to join for as long as it waits.
  constexpr double kRepeatSeconds = 1;
  const std::lock_guard lock(mutex_);
  return late_joiner_heard_at_ && now() < *late_joiner_heard_at_ + kRepeatSeconds;
}

void ControlChannel::enqueue(int rank, std::string bytes) {
  outbox_.emplace_back(rank, std::move(bytes));
  wakeup_.notify();
}

void ControlChannel::fail(const Failure& failure) {
  if (failure_) return;
  failure_ = failure;
  Writer message;
  failure.write(message.put(Kind::kFailure));
  for (const auto& [rank, peer] : peers_) enqueue(rank, std::string(message.bytes()));
  changed_.notify_all();
}

void ControlChannel::handle_message(int rank, std::string_view bytes) {
  // This is a request to join that was sent again, or is meant for the next run.
  if (bytes.starts_with('{')) return;
  Peer& peer = peers_.at(rank);
  ++peer.heard;
  Reader items(bytes);
  const auto kind = items.get<Kind>();
  if (kind == Kind::kMessage) peer.inbox.emplace_back(items.text());
  if (kind == Kind::kFailure) fail(Failure::read(items));
  if (kind == Kind::kStop) asked_to_stop_ = rank;
  peer.has_left |= kind == Kind::kLeave || kind == Kind::kFailure;
  changed_.notify_all();
}

bool ControlChannel::transmit(int rank, std::string_view bytes) {
  if (rendezvous_.server) return rendezvous_.server->send(rendezvous_.senders[static_cast<std::size_t>(rank)], bytes);
  // The socket reconnects by itself, but what it then reaches may be a new rank 0, which does not know this rank.
  const int connection = rendezvous_.client->connection();
  if (first_connection_ == 0) first_connection_ = connection;
  return connection != 0 && connection == first_connection_ && rendezvous_.client->send(bytes, 0);
}

void ControlChannel::heartbeat() {
  // A rank's last messages must be received before it counts as gone.
  constexpr int kMostMissedHeartbeats = 3;
  for (auto& [rank, peer] : peers_) {
    if (peer.has_left) continue;
    peer.unreachable = transmit(rank, Writer().put(Kind::kHeartbeat).bytes()) ? 0 : peer.unreachable + 1;
    if (peer.unreachable >= kMostMissedHeartbeats) {
      fail({.kind = Failure::Kind::kLost,
            .rank = rank,
            .text = fmt::format("rank {} has gone: it ended, or its connection broke.", rank)});
    } else if (peer.watchdog.observe(peer.heard) > timeout_) {
      fail({.kind = Failure::Kind::kLost,
            .rank = rank,
            .text = format_message("{} has not heard from rank {} for {} s: it is frozen or cut off.",
                                   Message::rank(rank_), rank, timeout_)});
    }
  }
}

void ControlChannel::run() {
  ServerSocket::Message message;
  for (double last_heartbeat_at = 0;;) {
    const bool received = rendezvous_.server
                              ? rendezvous_.server->receive(message, kHeartbeatSeconds / 2, &wakeup_)
                              : rendezvous_.client->receive(message.body, kHeartbeatSeconds / 2, &wakeup_);
    wakeup_.reset();
    const std::lock_guard lock(mutex_);
    const auto sender = std::find(rendezvous_.senders.begin(), rendezvous_.senders.end(), message.sender);
    if (received && (!rendezvous_.server || sender != rendezvous_.senders.end())) {
      handle_message(static_cast<int>(sender - rendezvous_.senders.begin()), message.body);
    } else if (received && answer_late_joiner(rendezvous_, message)) {
      late_joiner_heard_at_ = now();
    }
    if (now() > last_heartbeat_at + kHeartbeatSeconds) {
      heartbeat();
      last_heartbeat_at = now();
    }
    for (; !outbox_.empty(); outbox_.pop_front()) transmit(outbox_.front().first, outbox_.front().second);
    if (closing_) return;
  }
}

}  // namespace shoal
