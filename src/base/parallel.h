#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace shoal {

/// Runs `body(0)` on this thread and `body(1)` to `body(threads - 1)` on new ones. When all have ended, it
/// throws the exception of the lowest index that had one. No thread outlives the call, so a fork after it is
/// safe.
void run_on_threads(std::size_t threads, const std::function<void(std::size_t)>& body);

/// Runs `task(0)` to `task(count - 1)` on up to `threads` threads, each taking the next as it is free.
void parallel_for(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& task);

/// Holds one thread's current item in `run_pipeline`, and defines the steps that each item goes through.
class PipelineStage {
 public:
  virtual ~PipelineStage() = default;
  /// Takes the next item, or returns false if there is none. One thread at a time calls it.
  virtual bool take() = 0;
  /// Does the item's main work, in parallel with the other threads.
  virtual void process() = 0;
  /// Passes the result on. One thread at a time calls it, in the order of `take`.
  virtual void deliver() = 0;
  /// Does any work that is left after `deliver`, again in parallel with the other threads.
  virtual void follow_up() {}
  /// Reports progress after each item. Only the thread that called `run_pipeline` does so, and never during a
  /// `deliver`.
  virtual void report() {}
  /// Runs on the thread that called `run_pipeline`, ten times a second while another is slow to `take`. It must not
  /// throw.
  virtual void wait() {}
  /// Runs when an item has failed, so that a slow `take` on another thread can give up. It must not throw.
  virtual void abandon() {}
};

/// Passes items through `take`, `process`, `deliver` and `follow_up` on up to `threads` threads, each with a stage of
/// its own from `make_stage`. If items fail, it throws the exception of the earliest, whatever the timing, unless one
/// fails in `follow_up`.
void run_pipeline(std::size_t threads, const std::function<std::unique_ptr<PipelineStage>()>& make_stage);

}  // namespace shoal
