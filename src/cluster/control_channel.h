#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/wakeup_event.h"
#include "cluster/failure.h"
#include "cluster/rendezvous.h"
#include "cluster/watchdog.h"
#include "shoal/message.h"

namespace shoal {

/// Carries control messages between rank 0 and each other rank. A thread of its own sends them, exchanges heartbeats,
/// and passes the first failure of any rank on to all.
class ControlChannel {
 public:
  /// A rank that is silent for `timeout` seconds has failed.
  ControlChannel(Rendezvous rendezvous, int rank, double timeout);
  ControlChannel(const ControlChannel&) = delete;
  ControlChannel& operator=(const ControlChannel&) = delete;
  /// Unless this rank has called `leave`, the others take it to have died.
  ~ControlChannel();

  void send(int rank, std::string_view message);
  /// Returns the next message from `rank`, if one comes within `seconds`.
  std::optional<std::string> receive(int rank, double seconds);

  /// Tells all ranks of a failure, unless one is known already.
  void announce(const Failure& failure);
  /// Throws the failure, if one is known within `seconds`.
  void check(double seconds = 0);
  /// Tells the peers that this rank is ending in good order.
  void leave();
  /// Tells rank 0, once, that this rank was interrupted.
  void ask_to_stop();
  std::optional<int> who_asked_to_stop();
  /// Returns, on rank 0, whether a rank that missed the rendezvous is waiting for the next one.
  bool has_late_joiner();

 private:
  enum class Kind : std::uint8_t { kHeartbeat, kMessage, kFailure, kLeave, kStop };

  /// The messages from one other rank, and what is known of its health.
  struct Peer {
    std::deque<std::string> inbox;
    std::uint64_t heard = 0;
    Watchdog watchdog;
    int unreachable = 0;  ///< Heartbeats in a row that found it disconnected.
    bool has_left = false;
  };

  // The caller of these four methods holds the mutex.
  void enqueue(int rank, std::string bytes);
  void fail(const Failure& failure);
  void handle_message(int rank, std::string_view bytes);
  void heartbeat();

  void run();
  bool transmit(int rank, std::string_view bytes);

  Rendezvous rendezvous_;
  int rank_;
  double timeout_;
  int first_connection_ = 0;  ///< The number of the connection to rank 0 on which the channel began.
  WakeupEvent wakeup_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, Peer> peers_;
  std::deque<std::pair<int, std::string>> outbox_;
  std::optional<Failure> failure_;
  std::optional<int> asked_to_stop_;
  bool has_asked_to_stop_ = false;
  std::optional<double> late_joiner_heard_at_;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace shoal
