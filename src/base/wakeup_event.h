#pragma once

namespace shoal {

/// Owns an eventfd, with which one thread wakes another that is polling descriptors.
class WakeupEvent {
 public:
  WakeupEvent();
  WakeupEvent(const WakeupEvent&) = delete;
  WakeupEvent& operator=(const WakeupEvent&) = delete;
  ~WakeupEvent();

  int fd() const { return fd_; }
  void notify() const;
  void reset() const;

 private:
  int fd_;
};

}  // namespace shoal
