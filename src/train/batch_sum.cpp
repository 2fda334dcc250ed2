#include "train/batch_sum.h"

#include <algorithm>

#include "base/wire.h"

namespace shoal {

void BatchSum::take_part(const std::function<void()>& work) {
  try {
    work();
  } catch (const Abandoned&) {
    // The thread that failed has the error to report.
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    is_abandoned_ = true;
    changed_.notify_all();
    throw;
  }
}

void BatchSum::operator()(std::size_t thread, std::span<double> values) {
  // A thread waits only for others of its replica, whose own waits have deadlines.
  std::unique_lock lock(mutex_);
  const std::uint64_t round = rounds_;
  terms_[thread] = values;
  ++arrived_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return is_abandoned_ || (thread == 0 ? arrived_ == terms_.size() : rounds_ != round); });
  if (is_abandoned_) throw Abandoned();
  if (thread != 0) return;
  add_up();
  arrived_ = 0;
  ++rounds_;
  changed_.notify_all();
}

void BatchSum::add_up() {
  const auto add = [&](std::span<const double> term) {
    std::ranges::transform(sums_, term, sums_.begin(), std::plus());
  };
  sums_.assign(terms_[0].size(), 0);
  for (const std::span<double> term : terms_) add(term);
  if (replicas_ != nullptr) {
    const std::vector<std::string_view> messages = (*replicas_)(replica_, Writer().put_array(sums_).bytes());
    std::ranges::fill(sums_, 0);
    for (const std::string_view message : messages) add(Reader(message).array<double>(sums_.size()));
  }
  for (const std::span<double> term : terms_) std::ranges::copy(sums_, term.begin());
}

}  // namespace shoal
