#include "base/thread_pool.h"

#include <utility>

namespace shoal {

ThreadPool::ThreadPool(std::size_t threads) {
  errors_.resize(threads);
  try {
    for (std::size_t thread = 1; thread < threads; ++thread) others_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    started_.notify();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  body_ = nullptr;
  started_.notify();
}

void ThreadPool::run(const std::function<void(std::size_t)>& body) {
  if (others_.empty()) return body(0);
  body_ = &body;
  const auto all = static_cast<std::uint32_t>(finished_.value() + others_.size());
  started_.notify();
  take_part(0);
  for (std::uint32_t seen = 0; (seen = finished_.value()) != all;) finished_.wait(seen, 1);
  for (std::exception_ptr& error : errors_) {
    if (error) std::rethrow_exception(std::exchange(error, nullptr));
  }
}

void ThreadPool::serve(std::size_t thread) {
  for (std::uint32_t served = 0;; ++served) {
    while (started_.value() == served) started_.wait(served, 1);
    if (body_ == nullptr) return;
    take_part(thread);
    finished_.notify();
  }
}

void ThreadPool::take_part(std::size_t thread) {
  try {
    errors_[thread] = nullptr;
    (*body_)(thread);
  } catch (...) {
    errors_[thread] = std::current_exception();
  }
}

}  // namespace shoal
