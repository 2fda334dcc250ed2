#pragma once

namespace shoal {

/// Lets one thread wake another that polls descriptors.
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
