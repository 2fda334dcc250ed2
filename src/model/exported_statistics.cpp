#include "model/exported_statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace shoal {
namespace {

/// Returns the least float for which `is_enough` holds, given that it also holds for all greater ones.
template <typename Predicate>
float least_float(const Predicate& is_enough) {
  // The bits of a float's size rise with it.
  constexpr auto kInfinity = std::bit_cast<std::int32_t>(INFINITY);
  const auto float_at = [](std::int32_t rank) {
    return std::copysign(std::bit_cast<float>(std::abs(rank)), static_cast<float>(rank));
  };
  std::int32_t low = 1 - kInfinity;
  for (std::int32_t high = kInfinity; low < high;) {
    const std::int32_t middle = std::midpoint(low, high);
    is_enough(float_at(middle)) ? high = middle : low = middle + 1;
  }
  return float_at(low);
}

ExportedStatistics::Buckets buckets_before_steps(const Statistic::Member& member, const FrozenModel& model) {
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
    buckets.keys.push_back(std::bit_cast<std::int64_t>(Statistic::Member::key_of_bucket(bucket)));
  };
  const float missing = after_steps(NAN);
  const auto reached = std::ranges::upper_bound(member.edges, missing) - member.edges.begin();
  add_key(std::isnan(missing) ? 0 : 1 + static_cast<std::size_t>(reached));
  for (std::size_t bucket = 1; bucket <= member.edges.size() + 1; ++bucket) add_key(bucket);
  // No step ever makes a greater value the smaller one.
  for (const float edge : member.edges)
    buckets.edges.push_back(steps.empty() ? edge : least_float([&](float raw) { return after_steps(raw) >= edge; }));
  return buckets;
}

}  // namespace

ExportedStatistics::ExportedStatistics(const FrozenModel& model) : statistics(model.preprocessor.statistics) {
  std::vector<Statistic::Member> members;
  for (const Statistic& statistic : statistics->statistics) {
    for (const Statistic::Member& member : statistic.members) {
      if (std::ranges::count(members, member) == 0) members.push_back(member);
    }
  }
  std::ranges::stable_sort(members, {}, &Statistic::Member::is_dense);
  for (const Statistic::Member& member : members)
    member.is_dense ? buckets.push_back(buckets_before_steps(member, model)) : fields.push_back(member.name);

  for (const Statistic& statistic : statistics->statistics) {
    auto& own = terms.emplace_back();
    std::uint64_t factor = 1;
    for (auto member = statistic.members.rbegin(); member != statistic.members.rend(); ++member) {
      own.emplace_back(std::ranges::find(members, *member) - members.begin(), std::bit_cast<std::int64_t>(factor));
      factor *= Statistic::kCrossFactor;
    }
  }
}

}  // namespace shoal
