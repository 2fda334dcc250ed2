#include "embedding/growing_table.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

namespace shoal {
namespace {

constexpr std::size_t kFirstChunkBits = 8;
constexpr std::size_t kFirstChunkRows = 1U << kFirstChunkBits;
/// The stamp and then the key come before a row.
constexpr std::size_t kHeadBytes = 2 * sizeof(std::uint64_t);
/// A page of few changes still ends after so many pages of rows, so that its reader regains control.
constexpr std::size_t kPagesScanned = 8;

std::uint64_t& stamp_of(void* row) { return static_cast<std::uint64_t*>(row)[-2]; }
std::uint64_t& key_of(void* row) { return static_cast<std::uint64_t*>(row)[-1]; }
std::uint64_t key_of(const void* row) { return static_cast<const std::uint64_t*>(row)[-1]; }

/// Copies bytes that their owner may be changing. The caller learns from the stamp whether they were changed.
__attribute__((no_sanitize("thread"))) void copy_unguarded(const std::byte* from, std::size_t count, std::byte* to) {
#ifdef __SANITIZE_THREAD__
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<const volatile std::byte*>(from)[i];
#else
  std::copy_n(from, count, to);
#endif
}

/// Keeps plain reads or writes from moving across an access to a stamp. x86 orders them itself, so only the compiler
/// must.
void fence() {
#ifdef __x86_64__
  std::atomic_signal_fence(std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_acq_rel);
#endif
}

/// Prefetches cache lines and takes them from other cores, which spares a second round trip when they are written.
void prefetch_for_writing(const void* address, std::size_t bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  for (std::uintptr_t line = first / kCacheLine * kCacheLine; line < first + bytes; line += kCacheLine) {
#ifdef __x86_64__
    // The builtin asks for this only when it compiles for newer CPUs. Older ones ignore the instruction.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(reinterpret_cast<const void*>(line), 1);
#endif
  }
}

/// Returns the chunk that holds a record, and the record's number in it.
std::pair<std::size_t, std::size_t> chunk_position(std::size_t place) {
  const std::size_t shifted = place + kFirstChunkRows;
  const auto top = static_cast<std::size_t>(63 - std::countl_zero(shifted));
  return {top - kFirstChunkBits, shifted - (std::size_t{1} << top)};
}

}  // namespace

GrowingTable::GrowingTable(Arena& arena, const Options& options, OptimizerStack optimizers)
    : arena_(arena),
      options_(options),
      format_(options.width, options.policy, std::move(optimizers)),
      record_bytes_(round_up(kHeadBytes + format_.bytes(), sizeof(std::uint64_t))),
      shards_(arena.make_array<Shard>(options.policy.fixed_shards > 0 ? options.policy.fixed_shards : options.shards)) {
  for (Shard& shard : shards_) shard.index.reserve(arena, 0);
}

std::byte* GrowingTable::row_in(const Chunks& chunks, std::size_t place) const {
  const auto [chunk, record] = chunk_position(place);
  return chunks[chunk] + record * record_bytes_ + kHeadBytes;
}

void GrowingTable::find(std::span<const std::uint64_t> keys, const void** rows) const {
  const auto next_candidate = [&](const Shard& shard, std::uint64_t key, std::size_t& slot) -> const std::byte* {
    const std::size_t place = shard.index.probe(key, slot);
    return place != RowIndex::kNone ? row_in(shard.chunks, place) : nullptr;
  };
  const std::size_t wanted_bytes = sizeof(std::uint64_t) + format_.shape().row_bytes();
  constexpr std::size_t kAhead = 48;
  for (const std::uint64_t key : keys.first(std::min(kAhead, keys.size()))) prefetch_slot(key);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) prefetch_slot(keys[i + kAhead]);
    const Shard& shard = shards_[shard_of(keys[i])];
    std::size_t slot = shard.index.first_slot(keys[i]);
    const std::byte* candidate = next_candidate(shard, keys[i], slot);
    if (candidate != nullptr) prefetch(candidate - sizeof(std::uint64_t), wanted_bytes);
    rows[i] = candidate;
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == nullptr || key_of(rows[i]) == keys[i]) continue;
    // Another key has the same high half.
    const Shard& shard = shards_[shard_of(keys[i])];
    for (std::size_t slot = shard.index.first_slot(keys[i]); rows[i] != nullptr && key_of(rows[i]) != keys[i];)
      rows[i] = next_candidate(shard, keys[i], slot);
  }
}

void GrowingTable::initial_weights(const Options& options, std::uint64_t key, float* weights) {
  kernels::fill_uniform(Random(options.seed, Stream::kTable).at(key), options.initial_bound, {weights, options.width});
}

void* GrowingTable::insert(std::uint64_t key) {
  Shard& shard = shards_[shard_of(key)];
  shard.index.reserve(arena_, shard.rows + 1);
  shard.index.add(key, shard.rows);
  void* row = append_record(shard);
  key_of(row) = key;
  if (options_.policy.is_fp16) {
    thread_local std::vector<float> weights;
    weights.resize(options_.width);
    initial_weights(key, weights.data());
    format_.write(weights, row);
  } else {
    initial_weights(key, static_cast<float*>(row));
  }
  copy_short(format_.initial_rest().data(), format_.initial_rest().size(), format_.state_of(row));
  return row;
}

void GrowingTable::extend(Chunks& chunks, std::size_t place) const {
  const auto [chunk, record] = chunk_position(place);
  const std::size_t chunk_bytes = (kFirstChunkRows << chunk) * record_bytes_;
  if (record == 0) chunks[chunk] = arena_.allocate(chunk_bytes);
  // A chunk takes memory one huge page at a time, as records reach it.
  const std::size_t page = round_up(record * record_bytes_, kHugePage);
  if (page < (record + 1) * record_bytes_)
    Arena::populate(chunks[chunk] + page, std::min(kHugePage, chunk_bytes - page));
}

std::byte* GrowingTable::append_record(Shard& shard) {
  const std::size_t place = shard.rows++;
  if (place == shard.most_rows) {
    ++shard.most_rows;
    extend(shard.chunks, place);
  }
  std::byte* row = row_in(shard.chunks, place);
  if (place < shard.snapshot_rows) {
    preserve(shard, row);
    fence();
  } else {
    stamp_of(row) = shard.snapshot_stamp;
  }
  return row;
}

void GrowingTable::preserve(Shard& shard, std::byte* row) {
  if (stamp_of(row) >= shard.snapshot_stamp) return;
  const std::size_t entry = shard.next_stamp - shard.snapshot_stamp;
  if (entry == shard.most_logged) extend(shard.log, shard.most_logged++);
  std::memcpy(row_in(shard.log, entry) - kHeadBytes, row - kHeadBytes, record_bytes_);
  std::atomic_ref(stamp_of(row)).store(shard.next_stamp++, std::memory_order_release);
}

void GrowingTable::preserve(std::span<void* const> rows) {
  if (shards_[0].snapshot_stamp == 0) return;
  for (void* row : rows) preserve(shards_[shard_of(key_of(row))], static_cast<std::byte*>(row));
  fence();
}

void GrowingTable::prefetch_rows(std::span<void* const> rows) const {
  for (void* row : rows) prefetch_for_writing(&stamp_of(row), record_bytes_);
}

void GrowingTable::remove(std::size_t shard, std::span<const std::size_t> places) {
  if (places.empty()) return;
  if (evictions != nullptr) *evictions += places.size();
  Shard& own = shards_[shard];
  while (!places.empty()) {
    if (places.back() == --own.rows) {
      places = places.first(places.size() - 1);
      continue;
    }
    std::byte* hole = row_in(own.chunks, places.front());
    places = places.subspan(1);
    preserve(own, hole);
    fence();
    constexpr std::size_t kKeyBytes = sizeof(std::uint64_t);
    std::memcpy(hole - kKeyBytes, row_in(own.chunks, own.rows) - kKeyBytes, kKeyBytes + format_.bytes());
  }
  own.index.clear();
  for (std::size_t place = 0; place < own.rows; ++place) own.index.add(key_of(row_in(own.chunks, place)), place);
}

void GrowingTable::take_snapshot() {
  // A log that grew during a long read is not needed at that size again.
  constexpr std::size_t kLargeChunk = std::size_t{64} << 20U;
  for (Shard& shard : shards_) {
    for (std::size_t chunk = 0; shard.log[chunk] != nullptr; ++chunk) {
      const std::size_t bytes = (kFirstChunkRows << chunk) * record_bytes_;
      if (bytes >= kLargeChunk) Arena::release(shard.log[chunk], bytes);
    }
    shard.snapshot_stamp = ++shard.next_stamp;
    shard.snapshot_rows = shard.rows;
  }
}

std::pair<std::uint64_t, std::uint64_t> GrowingTable::logged_and_all_bytes() const {
  std::uint64_t logged = 0;
  for (const Shard& shard : shards_) logged += shard.next_stamp - shard.snapshot_stamp;
  return {logged * record_bytes_, rows({0, shards()}) * record_bytes_};
}

std::uint64_t GrowingTable::copy_snapshot_record(const Shard& shard, std::size_t place, std::uint64_t since,
                                                 std::byte* record) const {
  std::byte* row = row_in(shard.chunks, place);
  const std::atomic_ref present(stamp_of(row));
  std::uint64_t stamp = present.load(std::memory_order_acquire);
  if (stamp < since) return stamp;
  if (stamp < shard.snapshot_stamp) {
    copy_unguarded(row - kHeadBytes, record_bytes_, record);
    fence();
    stamp = present.load(std::memory_order_acquire);
    if (stamp < shard.snapshot_stamp) return stamp;
  }
  std::byte* logged = row_in(shard.log, stamp - shard.snapshot_stamp);
  std::memcpy(record, logged - kHeadBytes, record_bytes_);
  return stamp_of(logged);
}

void GrowingTable::read_snapshot(ReadMode read_mode, const PageSink& use) {
  const std::size_t row_size = format_.values();
  const std::size_t page_rows = divide_up(kPageValues, row_size);
  Buffer<std::byte> record(record_bytes_);
  const void* copy = record.data() + kHeadBytes;
  PageBuffer page;
  std::size_t scanned = 0;
  const auto pass_on = [&] {
    use(page.view());
    page.resize(0, row_size);
    scanned = 0;
  };
  for (Shard& shard : shards_) {
    const std::uint64_t since = read_mode == ReadMode::kChanges ? shard.read_stamp : 0;
    for (std::size_t place = 0; place < shard.snapshot_rows; ++place) {
      if (copy_snapshot_record(shard, place, since, record.data()) >= since)
        format_.read(copy, page.append(key_of(copy), row_size));
      const bool is_full = page.keys.size() == page_rows || ++scanned == kPagesScanned * page_rows;
      if (read_mode == ReadMode::kLast && (is_full || place + 1 == shard.snapshot_rows)) release_rows(shard, place + 1);
      if (is_full) pass_on();
    }
    shard.read_stamp = shard.snapshot_stamp;
  }
  if (scanned > 0) pass_on();
}

void GrowingTable::release_rows(const Shard& shard, std::size_t count) const {
  const auto [last, rows] = chunk_position(count - 1);
  for (std::size_t chunk = 0; chunk <= last; ++chunk)
    Arena::release(shard.chunks[chunk], (chunk < last ? kFirstChunkRows << chunk : rows) * record_bytes_);
}

std::size_t GrowingTable::rows(Range shards) const {
  std::size_t total = 0;
  for (const Shard& shard : shards_.subspan(shards.begin, shards.size())) total += shard.rows;
  return total;
}

std::pair<std::uint64_t, void*> GrowingTable::row(std::size_t shard, std::size_t place) const {
  void* found = row_in(shards_[shard].chunks, place);
  return {key_of(found), found};
}

Page GrowingTable::sorted_rows(Range shards, std::size_t& cursor, PageBuffer& buffer, std::uint64_t steps_taken) const {
  // The cursor runs over the high halves of the keys, which are evenly spread.
  constexpr std::size_t kPageWeights = 1U << 17U;
  constexpr std::size_t kEnd = std::size_t{1} << 32U;
  const std::size_t width = options_.width;
  const std::size_t first = std::min(cursor, kEnd);
  cursor = std::min(first + divide_up(kEnd, 1 + rows(shards) * width / kPageWeights), kEnd);
  std::vector<std::pair<std::uint64_t, const std::byte*>> found;
  for (const Shard& shard : shards_.subspan(shards.begin, first < cursor ? shards.size() : 0)) {
    shard.index.for_each_between(first, cursor - 1,
                                 [&](std::size_t place) { found.emplace_back(0, row_in(shard.chunks, place)); });
  }
  constexpr std::size_t kAhead = 16;
  const std::size_t wanted_bytes =
      sizeof(std::uint64_t) + (format_.stack().average ? format_.bytes() : width * sizeof(float));
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (i + kAhead < found.size()) prefetch(found[i + kAhead].second - sizeof(std::uint64_t), wanted_bytes);
    found[i].first = key_of(found[i].second);
  }
  std::sort(found.begin(), found.end());
  buffer.resize(0, width);
  for (const auto& [key, row] : found) format_.read_average(row, steps_taken, buffer.append(key, width));
  return buffer.view();
}

}  // namespace shoal
