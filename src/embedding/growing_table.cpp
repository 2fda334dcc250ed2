#include "embedding/growing_table.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/range.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kFirstChunkBits = 8;
constexpr std::size_t kFirstChunkRows = 1U << kFirstChunkBits;
constexpr std::size_t kKeyBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kRowMask = 0xFFFFFFFFU;
constexpr std::size_t kMostSlots = std::size_t{1} << 32U;

std::uint64_t key_of(const std::byte* record) {
  std::uint64_t key = 0;
  std::memcpy(&key, record, sizeof key);
  return key;
}

const float* weights_of(const std::byte* record) { return reinterpret_cast<const float*>(record + kKeyBytes); }

/// The chunk that holds a row, and the row's number in it.
std::pair<std::size_t, std::size_t> chunk_position(std::size_t index) {
  const std::size_t shifted = index + kFirstChunkRows;
  const auto top = static_cast<std::size_t>(63 - std::countl_zero(shifted));
  return {top - kFirstChunkBits, shifted - (std::size_t{1} << top)};
}

}  // namespace

GrowingTable::GrowingTable(Arena& arena, const Options& options, const Optimizer& optimizer)
    : arena_(arena),
      options_(options),
      state_size_(options.width * optimizer.state_count()),
      initial_state_(optimizer.initial_state()),
      record_bytes_(kKeyBytes + (options.width + state_size_) * sizeof(float)),
      shards_(arena.make_array<Shard>(options.shards)) {
  for (Shard& shard : shards_) resize_index(shard, 2 * kFirstChunkRows);
}

std::byte* GrowingTable::record(const Shard& shard, std::size_t index) const {
  const auto [chunk, row] = chunk_position(index);
  return shard.chunks[chunk] + row * record_bytes_;
}

const std::byte* GrowingTable::probe(const Shard& shard, std::uint64_t key, std::size_t& slot) const {
  for (;; ++slot) {
    const std::uint64_t entry = shard.slots[slot & shard.mask];
    if (entry == 0) return nullptr;
    if ((entry ^ key) <= kRowMask) return record(shard, (entry & kRowMask) - 1);
  }
}

void GrowingTable::prefetch_slot(std::uint64_t key) const {
  const Shard& shard = shards_[shard_of(key, shards_.size())];
  __builtin_prefetch(shard.slots + (key >> shard.shift));
}

void GrowingTable::find(std::span<const std::uint64_t> keys, const float** rows) const {
  for (const std::uint64_t key : keys) prefetch_slot(key);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Shard& shard = shards_[shard_of(keys[i], shards_.size())];
    std::size_t slot = keys[i] >> shard.shift;
    const std::byte* candidate = probe(shard, keys[i], slot);
    rows[i] = candidate != nullptr ? weights_of(candidate) : nullptr;
    if (candidate != nullptr) prefetch(candidate, kKeyBytes + width() * sizeof(float));
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == nullptr || key_of(reinterpret_cast<const std::byte*>(rows[i]) - kKeyBytes) == keys[i]) continue;
    // Another key has the same high half.
    const Shard& shard = shards_[shard_of(keys[i], shards_.size())];
    std::size_t slot = keys[i] >> shard.shift;
    const std::byte* candidate = probe(shard, keys[i], slot);
    while (candidate != nullptr && key_of(candidate) != keys[i]) candidate = probe(shard, keys[i], ++slot);
    rows[i] = candidate != nullptr ? weights_of(candidate) : nullptr;
  }
}

void GrowingTable::initial_weights(const Options& options, std::uint64_t key, float* weights) {
  const Random random = Random(options.seed, Stream::kTable).at(key);
  for (std::size_t i = 0; i < options.width; ++i) weights[i] = options.initial_bound * random.symmetric(i);
}

float* GrowingTable::insert(std::uint64_t key) {
  Shard& shard = shards_[shard_of(key, shards_.size())];
  if (3 * shard.rows >= 2 * shard.mask) resize_index(shard, 2 * (shard.mask + 1));
  std::byte* added = append_record(shard);
  std::memcpy(added, &key, sizeof key);
  auto* weights = reinterpret_cast<float*>(added + kKeyBytes);
  initial_weights(key, weights);
  std::fill_n(weights + width(), state_size_, initial_state_);

  std::size_t slot = key >> shard.shift;
  while (shard.slots[slot] != 0) slot = (slot + 1) & shard.mask;
  shard.slots[slot] = (key & ~kRowMask) | shard.rows;
  return weights;
}

std::byte* GrowingTable::append_record(Shard& shard) {
  const auto [chunk, row] = chunk_position(shard.rows);
  const std::size_t chunk_bytes = (kFirstChunkRows << chunk) * record_bytes_;
  if (row == 0) shard.chunks[chunk] = arena_.allocate(chunk_bytes);
  // A chunk takes memory one huge page at a time, as records reach it.
  const std::size_t page = round_up(row * record_bytes_, kHugePage);
  if (page < (row + 1) * record_bytes_)
    Arena::populate(shard.chunks[chunk] + page, std::min(kHugePage, chunk_bytes - page));
  return record(shard, shard.rows++);
}

void GrowingTable::resize_index(Shard& shard, std::size_t slots) {
  if (slots > kMostSlots)
    throw Error("a table has over 2.8 billion rows for each thread. Use more threads or workers.");
  const std::span<std::uint64_t> old(shard.slots, shard.slots != nullptr ? shard.mask + 1 : 0);
  shard.slots = arena_.make_array<std::uint64_t>(slots).data();
  Arena::populate(shard.slots, slots * sizeof(std::uint64_t));
  shard.mask = slots - 1;
  shard.shift = 64 - static_cast<std::size_t>(std::countr_zero(slots));
  for (const std::uint64_t entry : old) {
    if (entry == 0) continue;
    std::size_t slot = entry >> shard.shift;
    while (shard.slots[slot] != 0) slot = (slot + 1) & shard.mask;
    shard.slots[slot] = entry;
  }
  Arena::release(old.data(), old.size_bytes());
}

std::pair<std::uint64_t, const float*> GrowingTable::row(std::size_t shard, std::size_t index) const {
  const std::byte* found = record(shards_[shard], index);
  return {key_of(found), weights_of(found)};
}

std::size_t GrowingTable::sorted_rows(std::size_t shard, std::size_t cursor, Buffer<std::uint64_t>& keys,
                                      Buffer<float>& weights) const {
  // A key's top bits choose its first slot, and it lies there or in the run of used slots that follows.
  constexpr std::size_t kPageWeights = 1U << 19U;
  const Shard& own = shards_[shard];
  cursor = std::min(cursor, own.mask + 1);
  const std::size_t end = std::min(cursor + divide_up(kPageWeights, width()), own.mask + 1);
  std::vector<std::pair<std::uint64_t, const std::byte*>> rows;
  for (std::size_t slot = cursor; slot < end || own.slots[slot & own.mask] != 0; ++slot) {
    const std::uint64_t entry = own.slots[slot & own.mask];
    const std::size_t first = entry >> own.shift;
    if (entry != 0 && first >= cursor && first < end && first <= slot && slot - first <= own.mask)
      rows.emplace_back(0, record(own, (entry & kRowMask) - 1));
  }
  constexpr std::size_t kAhead = 16;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) prefetch(rows[i + kAhead].second, kKeyBytes + width() * sizeof(float));
    rows[i].first = key_of(rows[i].second);
  }
  std::sort(rows.begin(), rows.end());
  keys.resize(rows.size());
  weights.resize(rows.size() * width());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    keys[i] = rows[i].first;
    std::copy_n(weights_of(rows[i].second), width(), weights.data() + i * width());
  }
  return end;
}

}  // namespace shoal
