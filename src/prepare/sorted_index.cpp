#include "prepare/sorted_index.h"

#include <algorithm>
#include <array>
#include <set>

namespace shoal {
namespace {

template <typename Entry>
std::pair<std::uint64_t, std::uint64_t> place_of(const Entry& entry) {
  return {entry.key, entry.time};
}

/// Makes an index of entries that come in order.
class IndexWriter {
 public:
  explicit IndexWriter(const StorageLimits& limits) : integers_(limits) {}

  void add(const SortedIndex::Entry& entry) {
    if (count_++ % SortedIndex::kBlockEntries == 0) block_starts_.push_back(entry);
    integers_.add(std::array{entry.key, entry.time, entry.value});
  }

  SortedIndex finish() {
    return {integers_.finish(), std::make_shared<const std::vector<SortedIndex::Entry>>(std::move(block_starts_))};
  }

 private:
  IntegerArrayWriter integers_;
  std::size_t count_ = 0;
  std::vector<SortedIndex::Entry> block_starts_;
};

/// Returns how many of the sorted entries come before a key and a time.
std::size_t count_before(std::span<const SortedIndex::Entry> entries, std::uint64_t key, std::uint64_t time) {
  return static_cast<std::size_t>(
      std::ranges::lower_bound(entries, std::pair(key, time), std::less(), place_of<SortedIndex::Entry>) -
      entries.begin());
}

}  // namespace

std::span<const SortedIndex::Entry> SortedIndex::read(Range range, IntegerArray::Scratch& scratch) const {
  const auto values = integers.read(range.begin * Entry::kIntegers, range.size() * Entry::kIntegers, scratch);
  return {reinterpret_cast<const Entry*>(values.data()), range.size()};
}

std::span<const SortedIndex::Entry> SortedIndex::before(std::uint64_t key, std::uint64_t time, std::size_t most,
                                                        IntegerArray::Scratch& scratch) const {
  Range near{0, size()};
  if (block_starts) {
    const std::size_t end = count_before(*block_starts, key, time) * kBlockEntries;
    near = {end - std::min(end, kBlockEntries + most), std::min(end, size())};
  }
  std::span<const Entry> entries = read(near, scratch);
  entries = entries.first(count_before(entries, key, time));
  entries = entries.last(std::min(most, entries.size()));
  return entries.subspan(count_before(entries, key, 0));
}

SortedIndex SortedIndex::latest(std::size_t most, const StorageLimits& limits) const {
  IndexWriter writer(limits);
  IndexCursor ahead(*this, most);
  for (IndexCursor cursor(*this); cursor.has_more(); cursor.advance()) {
    if (!ahead.has_more() || ahead.entry().key != cursor.entry().key) writer.add(cursor.entry());
    if (ahead.has_more()) ahead.advance();
  }
  return writer.finish();
}

void IndexCursor::advance() {
  left_ = left_.subspan(1);
  if (left_.empty()) refill();
}

void IndexCursor::refill() {
  constexpr std::size_t kEntriesAtOnce = 4096;
  if (unread_ >= index_.size()) return;
  left_ = index_.read({unread_, std::min(unread_ + kEntriesAtOnce, index_.size())}, scratch_);
  unread_ += left_.size();
}

IndexBuilder::IndexBuilder(const StorageLimits& limits, std::size_t builders)
    : limits_(limits),
      sorter_(std::make_shared<SortBudget>(std::min<std::uint64_t>(limits.buffers, 256U << 20U) / builders,
                                           limits.folder)) {}

SortedIndex IndexBuilder::finish(const SortedIndex& earlier) {
  IndexWriter writer(limits_);
  IndexCursor old(earlier);
  // These are the values that `earlier` has at the present key and time.
  std::multiset<std::uint64_t> written;
  std::pair<std::uint64_t, std::uint64_t> present;
  sorter_.drain([&](const Ranked& entry) {
    if (std::exchange(present, place_of(entry)) != place_of(entry)) written.clear();
    for (; old.has_more() && place_of(old.entry()) <= present; old.advance()) {
      writer.add(old.entry());
      if (place_of(old.entry()) == present) written.insert(old.entry().value);
    }
    if (written.extract(entry.value).empty()) writer.add({entry.key, entry.time, entry.value});
  });
  for (; old.has_more(); old.advance()) writer.add(old.entry());
  return writer.finish();
}

}  // namespace shoal
