#include "embedding/admission.h"

#include <algorithm>
#include <cstring>

#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kTurnedAway = SIZE_MAX;
constexpr std::uint64_t kFrozenWorth = UINT64_MAX;

std::uint64_t worth_of(Usage usage, const TablePolicy& policy) {
  if (usage.count == Usage::kFrozen) return kFrozenWorth;
  return policy.evicts_by_frequency ? std::uint64_t{usage.count} << 32U | usage.last
                                    : std::uint64_t{usage.last} << 32U | usage.count;
}

void drop_turned_away(std::vector<AdmissionPolicy::Newcomer>& newcomers) {
  std::erase_if(newcomers, [](const AdmissionPolicy::Newcomer& each) { return each.number == kTurnedAway; });
}

}  // namespace

void AdmissionPolicy::select(GrowingTable& table, std::vector<Newcomer>& newcomers, std::uint64_t steps_taken) {
  if (table.waiting != nullptr) admit(*table.waiting, table.policy().admit_after, newcomers, steps_taken);
  make_room(table, newcomers);
}

void AdmissionPolicy::admit(GrowingTable& waiting, std::uint32_t least_count, std::vector<Newcomer>& newcomers,
                            std::uint64_t steps_taken) {
  strangers_.clear();
  for (const Newcomer& newcomer : newcomers) waiting.prefetch_slot(newcomer.key);
  for (Newcomer& newcomer : newcomers) {
    void* row = const_cast<void*>(waiting.find_one(newcomer.key));
    if (row == nullptr) {
      strangers_.push_back(newcomer);
    } else {
      waiting.preserve({&row, 1});
      Usage& usage = waiting.format().usage_of(row);
      usage.touch(steps_taken);
      newcomer.usage = usage;
      // If its row is evicted, it starts again.
      if (usage.count >= least_count) usage = {};
    }
    if (newcomer.usage.count < least_count) newcomer.number = kTurnedAway;
  }
  drop_turned_away(newcomers);
  make_room(waiting, strangers_);
  for (const Newcomer& stranger : strangers_) waiting.format().usage_of(waiting.insert(stranger.key)) = stranger.usage;
}

void AdmissionPolicy::make_room(GrowingTable& table, std::vector<Newcomer>& newcomers) {
  if (table.policy().most_rows == 0) return;
  const auto shard_of = [&](const Newcomer& each) { return table.shard_of(each.key); };
  std::ranges::sort(newcomers, {}, shard_of);
  for (auto first = newcomers.begin(), end = first; first != newcomers.end(); first = end) {
    while (end != newcomers.end() && shard_of(*end) == shard_of(*first)) ++end;
    make_room_in(table, shard_of(*first), {first, end});
  }
  drop_turned_away(newcomers);
}

void AdmissionPolicy::make_room_in(GrowingTable& table, std::size_t shard, std::span<Newcomer> newcomers) {
  const TablePolicy& policy = table.policy();
  const std::size_t cap = share({0, policy.most_rows}, shard, table.shards()).size();
  const std::size_t rows = table.rows(shard);
  if (rows + newcomers.size() <= cap) return;

  ranks_.clear();
  for (std::size_t place = 0; place < rows; ++place) {
    const auto [key, row] = table.row(shard, place);
    ranks_.push_back({worth_of(table.format().usage_of(row), policy), key, place});
  }
  for (const Newcomer& each : newcomers) ranks_.push_back({worth_of(each.usage, policy), each.key, ranks_.size()});
  const auto frozen = static_cast<std::size_t>(std::ranges::count(ranks_, kFrozenWorth, &Rank::worth));
  if (frozen > cap) throw InputError("--table-cap leaves no room for all frozen vectors. Raise it.");

  // A tenth of the room is freed at once, so that ranking costs little for each id.
  const std::size_t kept = cap - (cap - frozen) / 10;
  const auto losers_end = ranks_.end() - static_cast<std::ptrdiff_t>(kept);
  std::nth_element(ranks_.begin(), losers_end, ranks_.end());
  evicted_.clear();
  for (const Rank& loser : std::span(ranks_.begin(), losers_end)) {
    if (loser.place < rows) evicted_.push_back(loser.place);
    if (loser.place >= rows) newcomers[loser.place - rows].number = kTurnedAway;
  }
  std::ranges::sort(evicted_);
  table.remove(shard, evicted_);
}

void AdmissionPolicy::put(GrowingTable& table, std::uint64_t key, std::span<const float> values) {
  const RowFormat& format = table.format();
  void* row = const_cast<void*>(table.find_one(key));
  if (row == nullptr && table.policy().most_rows > 0) {
    Newcomer newcomer{key};
    if (values.size() == format.values())
      std::memcpy(static_cast<void*>(&newcomer.usage), values.last(2).data(), sizeof(Usage));
    make_room_in(table, table.shard_of(key), {&newcomer, 1});
    if (newcomer.number == kTurnedAway) return;
  }
  format.write(values, row != nullptr ? row : table.insert(key));
}

}  // namespace shoal
