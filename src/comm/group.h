#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/event_count.h"

namespace shoal {

/// Ends a lane's work when the group has been aborted. The cause is recorded elsewhere.
class Aborted : public std::exception {
 public:
  const char* what() const noexcept override { return "the run was stopped"; }
};

/// The lanes of one host, in shared memory. A lane is one compute thread of one worker. All lanes run the same
/// code in step, and it makes no difference to them which share a process.
///
/// A wait ends when its cause does or the group is aborted. The supervisor gives it its deadline: it watches
/// `pulse`, and aborts the group when that stands still.
class Group {
 public:
  /// `spin` makes waiting lanes spin briefly before they sleep, which pays only if each has a core.
  Group(Arena& arena, std::size_t workers, std::size_t threads, bool spin);

  /// A group with an arena of its own, which lasts as long as it does.
  static std::shared_ptr<const Group> make(std::size_t workers, std::size_t threads, bool spin);

  Arena& arena() const { return arena_; }
  std::size_t lanes() const { return members_.size(); }
  std::size_t threads() const { return threads_; }
  std::size_t worker_of(std::size_t lane) const { return lane / threads_; }

  /// Returns when all lanes have called it. What each wrote before is then visible to all.
  void barrier(std::size_t lane) const;
  /// Shows that a lane is at work, and throws `Aborted` if it should not be.
  void beat(std::size_t lane) const;

  void abort() const;
  bool aborted() const { return shared_.aborted.load(); }
  /// Grows as long as any lane makes progress.
  std::uint64_t pulse() const;
  /// Orders lanes by how far they have come. The one that holds up the rest has the least.
  std::uint64_t advance(std::size_t lane) const;

 private:
  struct Shared {
    alignas(kCacheLine) std::atomic<std::uint32_t> arrived = 0;
    alignas(kCacheLine) EventCount released;
    std::atomic<bool> aborted = false;
  };

  struct alignas(kCacheLine) Member {
    std::atomic<std::uint64_t> beats = 0;
    std::atomic<std::uint64_t> advance = 0;  ///< Twice the barriers passed, plus one while waiting at the next.
  };

  void await_release(std::uint32_t round) const;

  Arena& arena_;
  std::size_t threads_;
  bool spin_;
  Shared& shared_;
  std::span<Member> members_;
};

}  // namespace shoal
