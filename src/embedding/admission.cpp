#include "embedding/admission.h"

#include <algorithm>
#include <cstring>

#include "base/messages.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kRejected = SIZE_MAX;
constexpr std::uint64_t kFrozenPriority = UINT64_MAX;

std::uint64_t priority_of(Usage usage, const TablePolicy& policy) {
  if (usage.count == Usage::kFrozen) return kFrozenPriority;
  return policy.evicts_by_frequency ? std::uint64_t{usage.count} << 32U | usage.last
                                    : std::uint64_t{usage.last} << 32U | usage.count;
}

void drop_rejected(std::vector<AdmissionPolicy::Candidate>& candidates) {
  std::erase_if(candidates, [](const AdmissionPolicy::Candidate& each) { return each.number == kRejected; });
}

}  // namespace

void AdmissionPolicy::select(GrowingTable& table, std::vector<Candidate>& candidates, std::uint64_t steps_taken) {
  if (table.pending != nullptr) admit(*table.pending, table.policy().admit_after, candidates, steps_taken);
  make_room(table, candidates);
}

void AdmissionPolicy::admit(GrowingTable& pending, std::uint32_t least_count, std::vector<Candidate>& candidates,
                            std::uint64_t steps_taken) {
  first_seen_.clear();
  for (const Candidate& candidate : candidates) pending.prefetch_slot(candidate.key);
  for (Candidate& candidate : candidates) {
    void* row = const_cast<void*>(pending.find_one(candidate.key));
    if (row == nullptr) {
      first_seen_.push_back(candidate);
    } else {
      pending.preserve({&row, 1});
      Usage& usage = pending.format().usage_of(row);
      usage.touch(steps_taken);
      candidate.usage = usage;
      // If the id's row is evicted later, its count starts again.
      if (usage.count >= least_count) usage = {};
    }
    if (candidate.usage.count < least_count) candidate.number = kRejected;
  }
  drop_rejected(candidates);
  make_room(pending, first_seen_);
  for (const Candidate& first_seen : first_seen_)
    pending.format().usage_of(pending.insert(first_seen.key)) = first_seen.usage;
}

void AdmissionPolicy::make_room(GrowingTable& table, std::vector<Candidate>& candidates) {
  if (table.policy().most_rows == 0) return;
  const auto shard_of = [&](const Candidate& each) { return table.shard_of(each.key); };
  std::ranges::sort(candidates, {}, shard_of);
  for (auto first = candidates.begin(), end = first; first != candidates.end(); first = end) {
    while (end != candidates.end() && shard_of(*end) == shard_of(*first)) ++end;
    make_room_in(table, shard_of(*first), {first, end});
  }
  drop_rejected(candidates);
}

void AdmissionPolicy::make_room_in(GrowingTable& table, std::size_t shard, std::span<Candidate> candidates) {
  const TablePolicy& policy = table.policy();
  const std::size_t cap = share({0, policy.most_rows}, shard, table.shards()).size();
  const std::size_t rows = table.rows(shard);
  if (rows + candidates.size() <= cap) return;

  ranks_.clear();
  for (std::size_t place = 0; place < rows; ++place) {
    const auto [key, row] = table.row(shard, place);
    ranks_.push_back({priority_of(table.format().usage_of(row), policy), key, place});
  }
  for (const Candidate& each : candidates) ranks_.push_back({priority_of(each.usage, policy), each.key, ranks_.size()});
  const auto frozen = static_cast<std::size_t>(std::ranges::count(ranks_, kFrozenPriority, &Rank::priority));
  if (frozen > cap) throw InputError(format_message("{--table-cap} leaves no room for all frozen vectors. Raise it."));

  // A tenth of the shard is evicted at once, so that ranking costs little for each id.
  const std::size_t kept = cap - (cap - frozen) / 10;
  const auto victims_end = ranks_.end() - static_cast<std::ptrdiff_t>(kept);
  std::nth_element(ranks_.begin(), victims_end, ranks_.end());
  evicted_.clear();
  for (const Rank& victim : std::span(ranks_.begin(), victims_end)) {
    if (victim.place < rows) evicted_.push_back(victim.place);
    if (victim.place >= rows) candidates[victim.place - rows].number = kRejected;
  }
  std::ranges::sort(evicted_);
  table.remove(shard, evicted_);
}

void AdmissionPolicy::put(GrowingTable& table, std::uint64_t key, std::span<const float> values) {
  const RowFormat& format = table.format();
  void* row = const_cast<void*>(table.find_one(key));
  if (row == nullptr && table.policy().most_rows > 0) {
    Candidate candidate{key};
    if (values.size() == format.values())
      std::memcpy(static_cast<void*>(&candidate.usage), values.last(2).data(), sizeof(Usage));
    make_room_in(table, table.shard_of(key), {&candidate, 1});
    if (candidate.number == kRejected) return;
  }
  if (row != nullptr) table.preserve({&row, 1});
  format.write(values, row != nullptr ? row : table.insert(key));
}

}  // namespace shoal
