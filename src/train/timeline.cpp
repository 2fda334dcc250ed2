#include "train/timeline.h"

#include <utility>

namespace shoal {

void Timeline::add(const Interval& interval) {
  constexpr std::size_t kMostIntervals = 400;
  if (interval.rows == 0) return;
  Interval* last = intervals_.empty() ? nullptr : &intervals_.back();
  if (last != nullptr && last->seconds < least_seconds_ && last->restarts == interval.restarts &&
      last->workers == interval.workers) {
    const Interval earlier = std::exchange(*last, interval);
    last->rows += earlier.rows;
    last->loss += earlier.loss;
    last->seconds += earlier.seconds;
    return;
  }
  intervals_.push_back(interval);
  if (intervals_.size() <= kMostIntervals || least_seconds_ >= 2 * interval.at / kMostIntervals) return;
  least_seconds_ = 4 * interval.at / kMostIntervals;
  for (const Interval& each : std::exchange(intervals_, {})) add(each);
}

Json Timeline::to_json() const {
  Json all = Json::array();
  for (const Interval& each : intervals_) {
    const auto rows = static_cast<double>(each.rows);
    all.push_back({{"step", each.step},
                   {"seconds", each.at},
                   {"train_loss", each.loss / rows},
                   {"rows_per_second", rows / each.seconds},
                   {"table_rows", each.table_rows},
                   {"workers", each.workers},
                   {"restarts", each.restarts}});
  }
  return all;
}

}  // namespace shoal
