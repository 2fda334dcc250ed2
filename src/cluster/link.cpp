#include "cluster/link.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/memory.h"
#include "base/messages.h"
#include "base/wire.h"
#include "comm/lost.h"

namespace shoal {
namespace {

constexpr double kBeatSeconds = 0.1;

}  // namespace

Failure Failure::of(const std::exception_ptr& error, int own) {
  const auto from_here = [&](Kind which, const Message& what) {
    return Failure{which, own, format_message("{}: {}", Message::rank(own), what)};
  };
  try {
    std::rethrow_exception(error);
  } catch (const WorkerLost& lost) {
    return {Kind::kLost, lost.rank(), lost.message(), lost.step()};
  } catch (const ScaleUpRequested&) {
    return {Kind::kScaleUp};
  } catch (const Interrupted& interrupted) {
    return from_here(Kind::kInterrupted, interrupted.message());
  } catch (const WorkerError& worker) {
    return {Kind::kWorker, worker.rank(), worker.message()};
  } catch (const InputError& input) {
    return from_here(Kind::kInput, input.message());
  } catch (const DivergedError& diverged) {
    return {Kind::kDiverged, own, diverged.message()};
  } catch (const Error& other) {
    return from_here(Kind::kWorker, other.message());
  } catch (const std::bad_alloc&) {
    return from_here(Kind::kWorker, out_of_memory());
  } catch (const std::exception& other) {
    return from_here(Kind::kWorker, other.what());
  }
}

void Failure::raise() const {
  if (kind == Kind::kInput) throw InputError(text);
  if (kind == Kind::kDiverged) throw DivergedError(text);
  if (kind == Kind::kInterrupted) throw Interrupted(text);
  if (kind == Kind::kLost) throw WorkerLost(rank, text, step);
  if (kind == Kind::kScaleUp) throw ScaleUpRequested();
  throw WorkerError(rank, text);
}

Link::Link(Meeting meeting, int rank, double timeout) : meeting_(std::move(meeting)), rank_(rank), timeout_(timeout) {
  if (rank != 0) peers_[0];
  for (std::size_t other = 1; other < meeting_.senders.size(); ++other) {
    if (!meeting_.senders[other].empty()) peers_[static_cast<int>(other)];
  }
  thread_ = std::jthread([this] {
    try {
      run();
    } catch (const std::exception&) {
      announce(Failure::of(std::current_exception(), rank_));
    }
  });
}

Link::~Link() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  wakeup_.notify();
}

void Link::send(int rank, std::string_view message) {
  const std::lock_guard lock(mutex_);
  post(rank, Writer().put(Kind::kMessage).put_array(message).take());
}

std::optional<std::string> Link::receive(int rank, double seconds) {
  std::unique_lock lock(mutex_);
  std::deque<std::string>& inbox = peers_.at(rank).inbox;
  news_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return !inbox.empty() || failure_; });
  if (inbox.empty()) return std::nullopt;
  std::string message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

void Link::announce(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  fail(failure);
}

void Link::check(double seconds) {
  std::unique_lock lock(mutex_);
  if (seconds > 0) news_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return failure_.has_value(); });
  if (failure_) failure_->raise();
}

void Link::take_leave() {
  const std::lock_guard lock(mutex_);
  for (const auto& [rank, peer] : peers_) post(rank, Writer().put(Kind::kLeave).take());
}

void Link::ask_to_stop() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_asked_to_stop_, true)) post(0, Writer().put(Kind::kStop).take());
}

std::optional<int> Link::who_asked_to_stop() {
  const std::lock_guard lock(mutex_);
  return asked_to_stop_;
}

bool Link::has_latecomer() {
  // It keeps greeting for as long as it waits.
  constexpr double kGreetingSeconds = 1;
  const std::lock_guard lock(mutex_);
  return latecomer_heard_at_ && now() < *latecomer_heard_at_ + kGreetingSeconds;
}

void Link::post(int rank, std::string bytes) {
  outbox_.emplace_back(rank, std::move(bytes));
  wakeup_.notify();
}

void Link::fail(const Failure& failure) {
  if (failure_) return;
  failure_ = failure;
  for (const auto& [rank, peer] : peers_)
    post(rank, Writer()
                   .put(Kind::kFailure)
                   .put(failure.kind)
                   .put(failure.rank)
                   .put_message(failure.text)
                   .put(failure.step)
                   .take());
  news_.notify_all();
}

void Link::take(int rank, std::string_view bytes) {
  // A greeting is one that was sent again, or is meant for the next run.
  if (bytes.starts_with('{')) return;
  Peer& peer = peers_.at(rank);
  ++peer.heard;
  Reader items(bytes);
  const auto kind = items.get<Kind>();
  if (kind == Kind::kMessage) peer.inbox.emplace_back(items.text());
  if (kind == Kind::kFailure)
    fail({items.get<Failure::Kind>(), items.get<int>(), items.message(), items.get<std::optional<std::uint64_t>>()});
  if (kind == Kind::kStop) asked_to_stop_ = rank;
  peer.has_left |= kind == Kind::kLeave || kind == Kind::kFailure;
  news_.notify_all();
}

bool Link::transmit(int rank, std::string_view bytes) {
  if (meeting_.hub) return meeting_.hub->send(meeting_.senders[static_cast<std::size_t>(rank)], bytes);
  return meeting_.spoke->state() == ClientSocket::State::kOpen && meeting_.spoke->send(bytes, 0);
}

void Link::heartbeat() {
  // What a rank said before it went must be heard first.
  constexpr int kBeatsToBelieve = 3;
  for (auto& [rank, peer] : peers_) {
    if (peer.has_left) continue;
    peer.unreachable = transmit(rank, Writer().put(Kind::kHeartbeat).bytes()) ? 0 : peer.unreachable + 1;
    if (peer.unreachable >= kBeatsToBelieve) {
      fail({.kind = Failure::Kind::kLost,
            .rank = rank,
            .text = fmt::format("rank {} has gone: it ended, or its connection broke.", rank)});
    } else if (peer.silence.observe(peer.heard) > timeout_) {
      fail({.kind = Failure::Kind::kLost,
            .rank = rank,
            .text = format_message("{} has not heard from rank {} for {} s: it is frozen or cut off.",
                                   Message::rank(rank_), rank, timeout_)});
    }
  }
}

void Link::run() {
  ServerSocket::Message message;
  for (double beaten_at = 0;;) {
    const bool received = meeting_.hub ? meeting_.hub->receive(message, kBeatSeconds / 2, &wakeup_)
                                       : meeting_.spoke->receive(message.body, kBeatSeconds / 2, &wakeup_);
    wakeup_.reset();
    const std::lock_guard lock(mutex_);
    const auto sender = std::find(meeting_.senders.begin(), meeting_.senders.end(), message.sender);
    if (received && (!meeting_.hub || sender != meeting_.senders.end())) {
      take(static_cast<int>(sender - meeting_.senders.begin()), message.body);
    } else if (received && greet_latecomer(meeting_, message)) {
      latecomer_heard_at_ = now();
    }
    if (now() > beaten_at + kBeatSeconds) {
      heartbeat();
      beaten_at = now();
    }
    for (; !outbox_.empty(); outbox_.pop_front()) transmit(outbox_.front().first, outbox_.front().second);
    if (closing_) return;
  }
}

}  // namespace shoal
