#include "prepare/folds.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "prepare/edges.h"
#include "prepare/sorted_sample.h"
#include "prepare/split.h"
#include "prepare/target_statistics.h"

namespace shoal {

Folds::Folds(const TrainOptions& options, const FitData& fitting) : share_(fitting.share), total_(fitting.total) {
  const bool is_tagged = fitting.rows.shape().tagged;
  const bool splits_by_time = SplitRule(options.split).kind == SplitRule::Kind::kTime;
  kind_ = splits_by_time && is_tagged                  ? Kind::kTime
          : splits_by_time || options.loop.progressive ? Kind::kOrder
          : is_tagged || options.listwise              ? Kind::kGroup
                                                       : Kind::kRow;
  if (kind_ == Kind::kTime) edges_ = bucket_edges(sorted_sample_of_tags(fitting), TargetStatistics::kFolds);
}

std::uint64_t Folds::fold_of(const Rows& piece, std::size_t row, std::uint64_t number) const {
  constexpr std::uint64_t kFolds = TargetStatistics::kFolds;
  // Neighbours are spread evenly, from a random fold on, so that data with a period of 10 rows does no harm.
  if (kind_ == Kind::kRow) return (number + mix(number / kFolds) % kFolds) % kFolds;
  if (kind_ == Kind::kGroup) return mix(piece.tagged ? piece.tags[row] : piece.groups[row]) % kFolds;
  if (kind_ == Kind::kOrder) return number * kFolds / total_;
  return static_cast<std::uint64_t>(std::ranges::upper_bound(edges_, piece.tags[row]) - edges_.begin());
}

std::vector<std::uint8_t> Folds::of(const Rows& piece, std::size_t first) const {
  std::vector<std::uint8_t> folds(piece.size());
  for (std::size_t row = 0; row < folds.size(); ++row)
    folds[row] = static_cast<std::uint8_t>(fold_of(piece, row, share_.row_at(first + row)));
  return folds;
}

std::string Folds::describe() const {
  if (kind_ == Kind::kTime) return counted(edges_.size() + 1, "block") + " of time";
  return fmt::format("{} {}", TargetStatistics::kFolds,
                     kind_ == Kind::kOrder   ? "blocks in the order of the rows"
                     : kind_ == Kind::kGroup ? "folds of whole groups"
                                             : "folds");
}

}  // namespace shoal
