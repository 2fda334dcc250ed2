#pragma once

#include <vector>

#include "train/report_json.h"

namespace shoal {

/// How a run went, stretch by stretch. When there are many, neighbours are joined.
class Timeline {
 public:
  struct Stretch {
    std::uint64_t step = 0;  ///< At its end, as are the next four.
    double at = 0;           ///< Seconds into the run.
    std::uint64_t table_rows = 0;
    int workers = 0;
    int restarts = 0;
    std::uint64_t rows = 0;
    double loss = 0;  ///< Summed over those.
    double seconds = 0;
  };

  bool is_empty() const { return stretches_.empty(); }
  void add(const Stretch& stretch);
  Json to_json() const;

 private:
  std::vector<Stretch> stretches_;
  double least_seconds_ = 0;
};

}  // namespace shoal
