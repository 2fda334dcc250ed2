#pragma once

#include <vector>

#include "train/report_json.h"

namespace shoal {

/// Records a run's loss, speed and workers over time, for the report's charts. When there are many intervals,
/// neighbours are joined.
class Timeline {
 public:
  /// The figures of one interval of training.
  struct Interval {
    std::uint64_t step = 0;  ///< The step at the interval's end. The next four members are also as of its end.
    double at = 0;           ///< The seconds since the start of the run.
    std::uint64_t table_rows = 0;
    int workers = 0;
    int restarts = 0;
    std::uint64_t rows = 0;
    double loss = 0;  ///< The sum of the rows' losses.
    double seconds = 0;
  };

  bool is_empty() const { return intervals_.empty(); }
  void add(const Interval& interval);
  Json to_json() const;

 private:
  std::vector<Interval> intervals_;
  double least_seconds_ = 0;
};

}  // namespace shoal
