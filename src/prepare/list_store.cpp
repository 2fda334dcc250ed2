#include "prepare/list_store.h"

#include <algorithm>

#include "base/safetensors.h"

namespace shoal {
namespace {

constexpr std::size_t kKeyBytes = sizeof(std::uint64_t);

}  // namespace

void ListStore::load(Rows& rows) const {
  /// Stored keys that lie together, and the place in `list_keys` that they go to.
  struct Run {
    Range bytes;
    std::size_t target;
  };
  std::vector<Run> runs;
  runs.reserve(rows.size());
  std::size_t keys = 0;
  for (KeyRange& list : rows.lists) {
    const std::size_t begin = std::size_t{list.first} * kKeyBytes;
    if (runs.empty() || runs.back().bytes.end != begin || runs.back().bytes.size() >= ByteStore::kTransferBytes)
      runs.push_back({{begin, begin}, keys});
    runs.back().bytes.end += list.size * kKeyBytes;
    list.first = keys;
    keys += list.size;
  }
  rows.list_keys.resize(keys);
  const std::shared_lock lock(moving_);
  bytes_.gather(
      runs.size(), [&](std::size_t i) { return runs[i].bytes; },
      [&](std::size_t i, const char* bytes) {
        std::copy_n(bytes, runs[i].bytes.size(), reinterpret_cast<char*>(rows.list_keys.data() + runs[i].target));
      });
}

void ListStore::save(std::size_t first_row, const Rows& rows, std::span<KeyRange> places) {
  find_room(first_row, rows, places);
  const std::shared_lock lock(moving_);
  Buffer<std::uint64_t> run;
  for (std::size_t i = 0; i < places.size(); ++i) {
    run.append({rows.list_keys.data() + rows.lists[i].first, rows.lists[i].size});
    const std::size_t end = std::size_t{places[i].first} + places[i].size;
    const bool goes_on = i + 1 < places.size() && places[i + 1].first == end;
    if (goes_on && run.size() * kKeyBytes < ByteStore::kTransferBytes) continue;
    bytes_.write((end - run.size()) * kKeyBytes, bytes_of<std::uint64_t>(run));
    run.resize(0);
  }
}

void ListStore::find_room(std::size_t first_row, const Rows& rows, std::span<KeyRange> places) {
  // Runs end where the blocks of the shuffle do, so that reading ahead takes no more than it needs.
  constexpr std::size_t kRunRows = 1024;
  const std::scoped_lock lock(growing_);
  std::size_t keys = keys_;
  for (std::size_t row = 0, end = 0; row < rows.size(); row = end) {
    end = std::min(round_up(first_row + row + 1, kRunRows) - first_row, rows.size());
    const std::size_t begin = keys;
    for (std::size_t i = row * rows.list_width; i < end * rows.list_width; ++i) {
      if (places[i].size == rows.lists[i].size) continue;
      places[i] = {keys, rows.lists[i].size};
      keys += places[i].size;
      std::size_t& longest = longest_[i % rows.list_width];
      longest = std::max<std::size_t>(longest, places[i].size);
    }
    if (keys == begin) continue;
    const Range bytes = runs_[first_row + row] = {begin * kKeyBytes, keys * kKeyBytes};
    page_ends_.resize(divide_up(bytes.end, kHugePage));
    for (std::size_t& page_end : std::span(page_ends_).subspan(bytes.begin / kHugePage))
      page_end = std::max(page_end, first_row + end);
  }
  std::unique_lock moving(moving_, std::defer_lock);
  if (bytes_.moves_at(keys * kKeyBytes)) moving.lock();
  bytes_.resize(keys * kKeyBytes);
  keys_ = keys;
}

void ListStore::read_ahead(Range rows) const {
  auto run = runs_.upper_bound(rows.begin);
  if (run != runs_.begin()) --run;
  for (; run != runs_.end() && run->first < rows.end; ++run) bytes_.read_ahead(run->second);
}

void ListStore::discard_before(std::size_t row) {
  const std::scoped_lock lock(growing_);
  // The last page may get more lists.
  while (unused_pages_ + 1 < page_ends_.size() && page_ends_[unused_pages_] <= row) ++unused_pages_;
  bytes_.discard_before(unused_pages_ * kHugePage);
}

}  // namespace shoal
