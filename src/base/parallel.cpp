#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace shoal {
namespace {

/// Holds the locks and tickets with which the threads of one `run_pipeline` take items and deliver them in order.
class Pipeline {
 public:
  void run(PipelineStage& stage, bool reports) {
    while (true) {
      std::exception_ptr error;
      std::size_t ticket = 0;
      {
        // ThreadSanitizer follows only waits by the system's clock.
        while (!taking_.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(100))) {
          if (reports) stage.wait();
        }
        const std::lock_guard lock(taking_, std::adopt_lock);
        if (closed_) return;
        closed_ = true;
        try {
          if (!stage.take()) return;
          closed_ = false;
        } catch (...) {
          error = std::current_exception();
        }
        ticket = taken_++;
      }
      try {
        if (!error) stage.process();
      } catch (...) {
        error = std::current_exception();
      }
      if (!deliver_in_turn(stage, ticket, error, reports)) return;
      try {
        stage.follow_up();
      } catch (...) {
        const std::lock_guard lock(delivering_);
        if (!error_) error_ = std::current_exception();
        return stage.abandon();
      }
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool deliver_in_turn(PipelineStage& stage, std::size_t ticket, const std::exception_ptr& error, bool reports) {
    std::unique_lock lock(delivering_);
    // Every ticket comes here, with its item or with its error, so the turn always comes.
    turn_.wait(lock, [&] { return delivered_ == ticket; });
    if (!error_) error_ = error;
    try {
      if (!error_) stage.deliver();
      if (!error_ && reports) stage.report();
    } catch (...) {
      error_ = std::current_exception();
    }
    if (error_) stage.abandon();
    ++delivered_;
    turn_.notify_all();
    return !error_;
  }

  std::timed_mutex taking_;
  std::size_t taken_ = 0;
  bool closed_ = false;

  std::mutex delivering_;
  std::condition_variable turn_;
  std::size_t delivered_ = 0;
  std::exception_ptr error_;
};

}  // namespace

void run_on_threads(std::size_t threads, const std::function<void(std::size_t)>& body) {
  std::vector<std::exception_ptr> errors(std::max<std::size_t>(threads, 1));
  const auto guarded = [&](std::size_t index) {
    try {
      body(index);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others;
    for (std::size_t index = 1; index < threads; ++index) others.emplace_back(guarded, index);
    guarded(0);
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void parallel_for(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& task) {
  std::atomic<std::size_t> next = 0;
  // Of several failures, the first task's is reported, whichever thread took it.
  std::vector<std::pair<std::size_t, std::exception_ptr>> failures(std::max<std::size_t>(threads, 1), {count, nullptr});
  run_on_threads(std::min(count, threads), [&](std::size_t thread) {
    std::size_t index = next++;
    try {
      for (; index < count; index = next++) task(index);
    } catch (...) {
      failures[thread] = {index, std::current_exception()};
    }
  });
  const auto& first = *std::ranges::min_element(failures, {}, [](const auto& failure) { return failure.first; });
  if (first.second) std::rethrow_exception(first.second);
}

void run_pipeline(std::size_t threads, const std::function<std::unique_ptr<PipelineStage>()>& make_stage) {
  Pipeline pipeline;
  run_on_threads(threads, [&](std::size_t thread) { pipeline.run(*make_stage(), thread == 0); });
  pipeline.rethrow();
}

}  // namespace shoal
