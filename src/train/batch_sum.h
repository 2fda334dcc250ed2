#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "comm/all_gather.h"

namespace shoal {

/// Sums values over all threads that share a batch, in the middle of a pass, as batch normalization needs. One object
/// serves the threads of one replica.
class BatchSum {
 public:
  /// `replicas` is null if the batch is this replica's alone.
  BatchSum(const AllGather* replicas, std::size_t replica, std::size_t threads)
      : replicas_(replicas), replica_(replica), terms_(threads) {}

  /// Runs one thread's `work`. If that throws, the other threads stop waiting for it, and end their own work.
  void take_part(const std::function<void()>& work);
  /// Replaces `values` with their sums. Call it from `work`. The sums run in a fixed order, so all threads get the
  /// same.
  void operator()(std::size_t thread, std::span<double> values);

 private:
  /// Thrown in the threads that wait for a sum when another thread has failed.
  struct Abandoned {};

  void add_up();

  const AllGather* replicas_;
  std::size_t replica_;
  std::vector<std::span<double>> terms_;
  std::vector<double> sums_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t arrived_ = 0;
  std::uint64_t rounds_ = 0;
  bool is_abandoned_ = false;
};

}  // namespace shoal
