#include "model/exported_statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/float_bits.h"
#include "prepare/edges.h"

namespace shoal {
namespace {

/// Returns the least float for which `is_enough` holds, given that it also holds for all greater ones.
template <typename Predicate>
float least_float(const Predicate& is_enough) {
  std::uint32_t low = ordered_bits(-INFINITY) + 1;
  for (std::uint32_t high = ordered_bits(INFINITY); low < high;) {
    const std::uint32_t middle = std::midpoint(low, high);
    is_enough(from_ordered_bits(middle)) ? high = middle : low = middle + 1;
  }
  return from_ordered_bits(low);
}

ExportedStatistics::Buckets buckets_before_steps(const TargetStatistic::Member& member, const FrozenModel& model) {
  Rows row(model.schema.shape());
  row.resize(1);
  std::ranges::fill(row.dense, 0);
  std::ranges::fill(row.keys, 0);
  std::vector<const PreprocessStep*> steps;
  for (const PreprocessStep& step : model.preprocessor.steps) {
    if (std::ranges::count(step.dense(), member.index) > 0) steps.push_back(&step);
  }
  const auto after_steps = [&](float value) {
    row.dense[member.index] = value;
    for (const PreprocessStep* step : steps) step->apply(row);
    return row.dense[member.index];
  };

  ExportedStatistics::Buckets buckets{member.index};
  const auto add_key = [&](std::size_t bucket) {
    buckets.keys.push_back(std::bit_cast<std::int64_t>(TargetStatistic::Member::key_of_bucket(bucket)));
  };
  add_key(bucket_of(member.edges, after_steps(NAN)));
  for (std::size_t bucket = 1; bucket <= member.edges.size() + 1; ++bucket) add_key(bucket);
  // No step ever makes a greater value the smaller one.
  for (const float edge : member.edges)
    buckets.edges.push_back(steps.empty() ? edge : least_float([&](float raw) { return after_steps(raw) >= edge; }));
  return buckets;
}

}  // namespace

ExportedStatistics::ExportedStatistics(const FrozenModel& model) : statistics(model.preprocessor.statistics) {
  std::vector<TargetStatistic::Member> members;
  for (const TargetStatistic& statistic : statistics->all) {
    for (const TargetStatistic::Member& member : statistic.members) {
      if (std::ranges::count(members, member) == 0) members.push_back(member);
    }
  }
  std::ranges::stable_sort(members, {}, &TargetStatistic::Member::is_dense);
  for (const TargetStatistic::Member& member : members)
    member.is_dense ? buckets.push_back(buckets_before_steps(member, model)) : fields.push_back(member.name);

  for (const TargetStatistic& statistic : statistics->all) {
    auto& own = terms.emplace_back();
    std::uint64_t factor = 1;
    for (auto member = statistic.members.rbegin(); member != statistic.members.rend(); ++member) {
      own.emplace_back(std::ranges::find(members, *member) - members.begin(), std::bit_cast<std::int64_t>(factor));
      factor *= TargetStatistic::kCrossFactor;
    }
  }
}

}  // namespace shoal
