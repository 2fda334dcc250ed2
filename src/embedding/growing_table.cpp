#include "embedding/growing_table.h"

#include <algorithm>
#include <atomic>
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
constexpr std::size_t kStampBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kRowMask = 0xFFFFFFFFU;
/// A page of few changes still ends after so many pages of rows, so that its reader can look up.
constexpr std::size_t kPagesScanned = 8;
constexpr std::size_t kMostSlots = std::size_t{1} << 32U;

std::uint64_t key_of(const std::byte* record) {
  std::uint64_t key = 0;
  std::memcpy(&key, record, sizeof key);
  return key;
}

const float* weights_of(const std::byte* record) { return reinterpret_cast<const float*>(record + kKeyBytes); }

/// Pointers to records lead to their keys, and the stamp comes before that.
std::uint64_t* stamp_of(std::byte* record) { return reinterpret_cast<std::uint64_t*>(record - kStampBytes); }

/// Copies values that their owner may be changing. The caller learns from the stamp whether it was.
__attribute__((no_sanitize("thread"))) void copy_unguarded(const float* from, std::size_t count, float* to) {
#ifdef __SANITIZE_THREAD__
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<const volatile float*>(from)[i];
#else
  std::copy_n(from, count, to);
#endif
}

/// Keeps plain reads or writes on their side of one of a stamp. x86 orders them itself, so only the compiler must.
void fence() {
#ifdef __x86_64__
  std::atomic_signal_fence(std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_acq_rel);
#endif
}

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
      record_bytes_(round_up(kStampBytes + kKeyBytes + values_per_row() * sizeof(float), kStampBytes)),
      shards_(arena.make_array<Shard>(options.shards)) {
  for (Shard& shard : shards_) resize_index(shard, 2 * kFirstChunkRows);
}

std::byte* GrowingTable::place_in(const Chunks& chunks, std::size_t index) const {
  const auto [chunk, row] = chunk_position(index);
  return chunks[chunk] + row * record_bytes_ + kStampBytes;
}

std::byte* GrowingTable::record(const Shard& shard, std::size_t index) const { return place_in(shard.chunks, index); }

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
  *stamp_of(added) = shard.marked_stamp;
  std::memcpy(added, &key, sizeof key);
  auto* weights = reinterpret_cast<float*>(added + kKeyBytes);
  initial_weights(key, weights);
  std::fill_n(weights + width(), state_size_, initial_state_);

  std::size_t slot = key >> shard.shift;
  while (shard.slots[slot] != 0) slot = (slot + 1) & shard.mask;
  shard.slots[slot] = (key & ~kRowMask) | shard.rows;
  return weights;
}

float* GrowingTable::find_or_insert(std::uint64_t key) {
  const float* found = nullptr;
  find({&key, 1}, &found);
  return found != nullptr ? const_cast<float*>(found) : insert(key);
}

void GrowingTable::preserve(std::span<float* const> rows) {
  if (shards_[0].marked_stamp == 0) return;
  constexpr std::size_t kAhead = 12;
  const auto record_of = [&](std::size_t i) { return reinterpret_cast<std::byte*>(rows[i]) - kKeyBytes; };
  Shard& shard = shards_[rows.empty() ? 0 : shard_of(key_of(record_of(0)), shards_.size())];
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) prefetch(stamp_of(record_of(i + kAhead)), record_bytes_);
    std::uint64_t* stamp = stamp_of(record_of(i));
    if (*stamp >= shard.marked_stamp) continue;
    const std::size_t entry = shard.next_stamp - shard.marked_stamp;
    if (const auto [chunk, row] = chunk_position(entry); shard.log[chunk] == nullptr)
      shard.log[chunk] = arena_.allocate((kFirstChunkRows << chunk) * record_bytes_);
    std::memcpy(stamp_of(place_in(shard.log, entry)), stamp, record_bytes_);
    std::atomic_ref(*stamp).store(shard.next_stamp++, std::memory_order_release);
  }
  fence();
}

void GrowingTable::mark() {
  // A log that grew during a long read is not needed at that size again.
  constexpr std::size_t kLargeChunk = std::size_t{64} << 20U;
  for (Shard& shard : shards_) {
    for (std::size_t chunk = 0; shard.log[chunk] != nullptr; ++chunk) {
      const std::size_t bytes = (kFirstChunkRows << chunk) * record_bytes_;
      if (bytes >= kLargeChunk) Arena::release(shard.log[chunk], bytes);
    }
    shard.marked_stamp = ++shard.next_stamp;
    shard.marked_rows = shard.rows;
  }
}

std::uint64_t GrowingTable::copy_marked(const Shard& shard, std::size_t index, std::uint64_t since,
                                        float* values) const {
  std::byte* found = record(shard, index);
  const std::atomic_ref present(*stamp_of(found));
  std::uint64_t stamp = present.load(std::memory_order_acquire);
  if (stamp < since) return stamp;
  if (stamp < shard.marked_stamp) {
    copy_unguarded(weights_of(found), values_per_row(), values);
    fence();
    stamp = present.load(std::memory_order_acquire);
    if (stamp < shard.marked_stamp) return stamp;
  }
  std::byte* logged = place_in(shard.log, stamp - shard.marked_stamp);
  std::copy_n(weights_of(logged), values_per_row(), values);
  return *stamp_of(logged);
}

void GrowingTable::read_marked(Reading reading, const PageSink& use) {
  const std::size_t page_rows = divide_up(kPageValues, values_per_row());
  for (Shard& shard : shards_) {
    const std::uint64_t since = reading == Reading::kChanges ? shard.read_stamp : 0;
    Buffer<std::uint64_t> keys(std::min(page_rows, shard.marked_rows));
    Buffer<float> values(keys.size() * values_per_row());
    for (std::size_t index = 0; index < shard.marked_rows;) {
      std::size_t count = 0;
      for (const std::size_t end = std::min(index + kPagesScanned * page_rows, shard.marked_rows);
           index < end && count < page_rows; ++index) {
        if (copy_marked(shard, index, since, values.data() + count * values_per_row()) >= since)
          keys[count++] = key_of(record(shard, index));
      }
      if (reading == Reading::kLast) release_rows(shard, index);
      use({std::span(keys).first(count), std::span(values).first(count * values_per_row())});
    }
    shard.read_stamp = shard.marked_stamp;
  }
}

void GrowingTable::release_rows(const Shard& shard, std::size_t count) const {
  const auto [last, rows] = chunk_position(count - 1);
  for (std::size_t chunk = 0; chunk <= last; ++chunk)
    Arena::release(shard.chunks[chunk], (chunk < last ? kFirstChunkRows << chunk : rows) * record_bytes_);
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
