#include "train/timeline.h"

#include <utility>

namespace shoal {

void Timeline::add(const Stretch& stretch) {
  constexpr std::size_t kMostStretches = 400;
  if (stretch.rows == 0) return;
  Stretch* last = stretches_.empty() ? nullptr : &stretches_.back();
  if (last != nullptr && last->seconds < least_seconds_ && last->restarts == stretch.restarts &&
      last->workers == stretch.workers) {
    const Stretch earlier = std::exchange(*last, stretch);
    last->rows += earlier.rows;
    last->loss += earlier.loss;
    last->seconds += earlier.seconds;
    return;
  }
  stretches_.push_back(stretch);
  if (stretches_.size() <= kMostStretches || least_seconds_ >= 2 * stretch.at / kMostStretches) return;
  least_seconds_ = 4 * stretch.at / kMostStretches;
  for (const Stretch& each : std::exchange(stretches_, {})) add(each);
}

Json Timeline::to_json() const {
  Json all = Json::array();
  for (const Stretch& each : stretches_) {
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
