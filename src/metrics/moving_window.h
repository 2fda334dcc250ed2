#pragma once

#include <deque>

#include "metrics/task_metrics.h"

namespace shoal {

/// Keeps the progressive metrics of about so many of the latest rows. It holds them in slices, and drops the oldest.
class MovingWindow {
 public:
  MovingWindow(const Heads& heads, std::uint64_t rows) : empty_(task_histograms(heads)), most_rows_(rows) {}

  /// The window moves smoothly if no more rows than this are added at once.
  std::uint64_t slice_rows() const { return divide_up(most_rows_, 10); }

  /// Adds each label's histogram of so many rows.
  void add(const std::vector<Histogram>& histograms, std::uint64_t rows) {
    if (slices_.empty() || slices_.back().rows >= slice_rows()) slices_.push_back({empty_});
    for (std::size_t i = 0; i < empty_.size(); ++i) slices_.back().tasks[i].histogram.add(histograms.at(i));
    slices_.back().rows += rows;
    for (rows_ += rows; rows_ - slices_.front().rows >= most_rows_; slices_.pop_front()) rows_ -= slices_.front().rows;
  }

  Metrics metrics() const {
    std::vector<TaskHistogram> all = empty_;
    for (const Slice& slice : slices_) {
      for (std::size_t i = 0; i < all.size(); ++i) all[i].histogram.add(slice.tasks[i].histogram);
    }
    return metrics_of(all, rows_);
  }

 private:
  /// The histograms of some consecutive rows.
  struct Slice {
    std::vector<TaskHistogram> tasks;
    std::uint64_t rows = 0;
  };

  std::vector<TaskHistogram> empty_;
  std::uint64_t most_rows_;
  std::deque<Slice> slices_;
  std::uint64_t rows_ = 0;
};

}  // namespace shoal
