#pragma once

#include <array>

namespace shoal {

/// Owns a pipe, with which one thread wakes another that is polling descriptors.
class WakeupEvent {
 public:
  WakeupEvent();
  WakeupEvent(const WakeupEvent&) = delete;
  WakeupEvent& operator=(const WakeupEvent&) = delete;
  ~WakeupEvent();

  int fd() const { return ends_[0]; }
  void notify() const;
  void reset() const;

 private:
  std::array<int, 2> ends_{};
};

}  // namespace shoal
