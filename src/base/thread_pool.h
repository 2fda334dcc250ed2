#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "base/event_count.h"

namespace shoal {

/// Runs one short job after another on threads that stay alive between the jobs. The thread that calls `run` is the
/// first of them.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::size_t size() const { return errors_.size(); }
  /// Runs `body` on every thread, and reports errors as `run_on_threads` does.
  void run(const std::function<void(std::size_t)>& body);

 private:
  void serve(std::size_t thread);
  void take_part(std::size_t thread);

  EventCount started_;
  EventCount finished_;
  const std::function<void(std::size_t)>* body_ = nullptr;  ///< Null tells the threads to end.
  std::vector<std::exception_ptr> errors_;
  std::vector<std::jthread> others_;
};

}  // namespace shoal
