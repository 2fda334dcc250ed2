#pragma once

#include <ucontext.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <vector>

#include "device/warp.h"

namespace shoal::device {

/// Runs the 32 lanes of a warp on the host, as coroutines. Each runs until it needs the others, so a kernel whose lanes
/// race, or make different calls, goes wrong here too.
class HostWarp final : public LaneExchange {
 public:
  static constexpr Index kLanes = 32;

  void run(const std::function<void(Warp)>& body) {
    body_ = &body;
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      ucontext_t& context = contexts_[lane];
      getcontext(&context);
      context.uc_stack = {stacks_.data() + lane * kStackBytes, 0, kStackBytes};
      context.uc_link = &scheduler_;
      makecontext(&context, start_lane, 0);
    }
    for (ended_ = 0; ended_ < kLanes; received_ = sent_) {
      // The order changes from round to round, because either might hide a race.
      is_reversed_ = !is_reversed_;
      for (Index i = 0; i < kLanes; ++i) {
        running = this;
        lane_ = is_reversed_ ? kLanes - 1 - i : i;
        swapcontext(&scheduler_, &contexts_[lane_]);
      }
      if (ended_ % kLanes != 0) throw std::logic_error("some lanes of a warp wait for others that have ended");
    }
  }

  std::span<const double> all_gather(double value) override {
    sent_[lane_] = value;
    swapcontext(&contexts_[lane_], &scheduler_);
    return received_;
  }

 private:
  static constexpr std::size_t kStackBytes = std::size_t{64} << 10U;

  /// `makecontext` can pass no pointer.
  static inline thread_local HostWarp* running = nullptr;

  static void start_lane() {
    HostWarp& self = *running;
    (*self.body_)({self.lane_, kLanes, &self});
    ++self.ended_;
  }

  const std::function<void(Warp)>* body_ = nullptr;
  std::vector<std::byte> stacks_ = std::vector<std::byte>(kLanes * kStackBytes);
  ucontext_t scheduler_{};
  std::array<ucontext_t, kLanes> contexts_{};
  std::array<double, kLanes> sent_{};
  std::array<double, kLanes> received_{};
  Index lane_ = 0;
  Index ended_ = 0;
  bool is_reversed_ = false;
};

}  // namespace shoal::device
