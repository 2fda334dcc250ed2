#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/wakeup_event.h"
#include "cluster/rendezvous.h"
#include "cluster/watchdog.h"
#include "shoal/message.h"

namespace shoal {

/// Why a run ends or forms anew, as every rank gets to know it.
struct Failure {
  enum class Kind : std::uint8_t { kWorker, kInput, kDiverged, kInterrupted, kLost, kScaleUp };

  /// What the others are told of an error that rank `own` met.
  static Failure of(const std::exception_ptr& error, int own);
  [[noreturn]] void raise() const;

  Kind kind = Kind::kWorker;
  int rank = 0;
  Message text;
  std::optional<std::uint64_t> step;
};

/// Messages between rank 0 and each other rank. A thread of its own sends them, exchanges heartbeats, and passes the
/// first failure that any rank meets on to all.
class Link {
 public:
  /// A rank that is silent for `timeout` seconds has failed.
  Link(Meeting meeting, int rank, double timeout);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  /// Unless the rank has called `take_leave`, the others take it to have died.
  ~Link();

  void send(int rank, std::string_view message);
  /// The rank's next message, if one comes within `seconds`.
  std::optional<std::string> receive(int rank, double seconds);

  /// Passed over if a failure is known already.
  void announce(const Failure& failure);
  /// Throws the failure, if one is known within `seconds`.
  void check(double seconds = 0);
  void take_leave();
  /// Tells rank 0, once, that this rank was interrupted.
  void ask_to_stop();
  std::optional<int> who_asked_to_stop();
  /// On rank 0: whether a rank that missed the meeting is waiting for the next.
  bool has_latecomer();

 private:
  enum class Kind : std::uint8_t { kHeartbeat, kMessage, kFailure, kLeave, kStop };

  struct Peer {
    std::deque<std::string> inbox;
    std::uint64_t heard = 0;
    Watchdog silence;
    int unreachable = 0;  ///< Heartbeats in a row that found it disconnected.
    bool has_left = false;
  };

  // The caller of these holds the mutex.
  void post(int rank, std::string bytes);
  void fail(const Failure& failure);
  void take(int rank, std::string_view bytes);
  void heartbeat();

  void run();
  bool transmit(int rank, std::string_view bytes);

  Meeting meeting_;
  int rank_;
  double timeout_;
  WakeupEvent wakeup_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::map<int, Peer> peers_;
  std::deque<std::pair<int, std::string>> outbox_;
  std::optional<Failure> failure_;
  std::optional<int> asked_to_stop_;
  bool has_asked_to_stop_ = false;
  std::optional<double> latecomer_heard_at_;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace shoal
