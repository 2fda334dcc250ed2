#pragma once

#include <array>
#include <deque>
#include <functional>

#include "device/device.h"

namespace shoal::device {

/// The streams of the host build. Work runs only when something waits for it, so a wait that is missing shows.
class HostStreams {
 public:
  /// The point after so many calls of a stream.
  struct Point {
    Stream stream = Stream::kMain;
    std::size_t calls = 0;
  };

  void add(Stream stream, std::function<void()> call) { of(stream).waiting.push_back(std::move(call)); }
  Point end_of(Stream stream) { return {stream, of(stream).begun + of(stream).waiting.size()}; }

  void run_to(Point point) {
    for (Queue& queue = of(point.stream); queue.begun < point.calls;) {
      const std::function<void()> call = std::move(queue.waiting.front());
      queue.waiting.pop_front();
      ++queue.begun;
      call();
    }
  }

  void run_all() {
    for (std::size_t stream = 0; stream < kStreams; ++stream) run_to(end_of(static_cast<Stream>(stream)));
  }

 private:
  /// The calls of one stream.
  struct Queue {
    std::deque<std::function<void()>> waiting;
    std::size_t begun = 0;
  };

  Queue& of(Stream stream) { return queues_[static_cast<std::size_t>(stream)]; }

  std::array<Queue, kStreams> queues_;
};

}  // namespace shoal::device
