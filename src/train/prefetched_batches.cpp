#include "train/prefetched_batches.h"

#include <atomic>
#include <deque>
#include <thread>

namespace shoal {
namespace {

/// A thread that gathers one batch ahead.
class BatchGatherer {
 public:
  BatchGatherer(std::unique_ptr<Batches> batches, const std::function<void(const BatchSlice&)>& stage)
      : batches_(std::move(batches)), thread_([this, stage] { run(stage); }) {}
  BatchGatherer(const BatchGatherer&) = delete;
  BatchGatherer& operator=(const BatchGatherer&) = delete;
  ~BatchGatherer() {
    state_.wait(State::kGathering);
    enter(State::kStopped);
  }

  bool take(BatchSlice& slice) {
    state_.wait(State::kGathering);
    if (error_) std::rethrow_exception(error_);
    std::swap(slice, slice_);
    return has_slice_;
  }
  void gather_next() { enter(State::kGathering); }

 private:
  enum class State : std::uint32_t { kGathering, kReady, kStopped };

  void enter(State state) {
    state_ = state;
    state_.notify_all();
  }

  void run(const std::function<void(const BatchSlice&)>& stage) {
    while (state_ == State::kGathering) {
      try {
        has_slice_ = batches_->next(slice_);
        if (has_slice_) stage(slice_);
      } catch (...) {
        error_ = std::current_exception();
      }
      enter(State::kReady);
      state_.wait(State::kReady);
    }
  }

  std::unique_ptr<Batches> batches_;
  BatchSlice slice_;
  bool has_slice_ = false;
  std::exception_ptr error_;
  std::atomic<State> state_ = State::kGathering;
  std::jthread thread_;
};

/// Takes the batches from the gatherers in turn.
struct PrefetchedBatches final : Batches {
  bool next(BatchSlice& slice) override {
    if (taken > 0) gatherers[(taken - 1) % gatherers.size()].gather_next();
    return gatherers[taken++ % gatherers.size()].take(slice);
  }

  std::deque<BatchGatherer> gatherers;
  std::size_t taken = 0;
};

}  // namespace

std::unique_ptr<Batches> prefetched_batches(std::size_t threads,
                                            const std::function<std::unique_ptr<Batches>(std::size_t thread)>& make,
                                            const std::function<void(const BatchSlice&)>& stage) {
  auto batches = std::make_unique<PrefetchedBatches>();
  for (std::size_t thread = 0; thread < threads; ++thread) batches->gatherers.emplace_back(make(thread), stage);
  return batches;
}

}  // namespace shoal
