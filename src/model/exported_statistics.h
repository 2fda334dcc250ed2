#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/frozen_model.h"
#include "prepare/target_statistics.h"

namespace shoal {

/// Says how another runtime gets the keys of a model's statistics from raw rows. Keys are signed, as ONNX has them.
struct ExportedStatistics {
  /// The buckets of a dense column, in the values that it has before any step. Another runtime rounds the steps
  /// differently, and would put a value that lies on an edge into the bucket below.
  struct Buckets {
    std::size_t column = 0;
    std::vector<float> edges{};
    std::vector<std::int64_t> keys{};  ///< The first is that of a missing value, and each bucket's follows.
  };

  /// The model must have statistics.
  explicit ExportedStatistics(const FrozenModel& model);

  std::shared_ptr<const TargetStatistics> statistics;
  /// The members of all statistics are numbered through these fields and then through the `buckets`.
  std::vector<std::string> fields;
  std::vector<Buckets> buckets;
  /// Each statistic has pairs of a member's number and a factor. Its key is the sum of their products, modulo 2^64.
  std::vector<std::vector<std::pair<std::size_t, std::int64_t>>> terms;
};

}  // namespace shoal
