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

template <typename Entry>
void write_entry(const Entry& entry, WordWriter& writer) {
  writer.add(std::array{entry.key, entry.time, entry.value});
}

}  // namespace

void WordWriter::add(std::span<const std::uint64_t> words) {
  constexpr std::uint64_t kBytesAtOnce = ByteStore::kTransferBytes;
  pending_.append(words);
  if (pending_.size() * sizeof(std::uint64_t) > std::max(file_ ? 0 : limits_.memory, kBytesAtOnce)) flush();
}

void WordWriter::flush() {
  if (!file_) file_.emplace(File::temporary(limits_.folder));
  file_->write(bytes_of<std::uint64_t>(pending_));
  flushed_ += pending_.size();
  pending_ = Buffer<std::uint64_t>();
}

Words WordWriter::finish() {
  if (!file_) {
    const auto words = std::make_shared<const Buffer<std::uint64_t>>(std::move(pending_));
    return {*words, words};
  }
  flush();
  const auto mapped = std::make_shared<const MappedFile>(*file_);
  return {{reinterpret_cast<const std::uint64_t*>(mapped->bytes().data()), flushed_}, mapped};
}

std::span<const SortedIndex::Entry> SortedIndex::entries() const {
  return {reinterpret_cast<const Entry*>(words.values.data()), words.values.size_bytes() / sizeof(Entry)};
}

std::span<const SortedIndex::Entry> SortedIndex::before(std::uint64_t key, std::uint64_t time, std::size_t most) const {
  const std::span<const Entry> all = entries();
  const auto end = std::ranges::lower_bound(all, std::pair(key, time), std::less(), place_of<Entry>);
  const auto earliest = end - std::min(static_cast<std::ptrdiff_t>(most), end - all.begin());
  return {std::ranges::lower_bound(earliest, end, key, std::less(), &Entry::key), end};
}

SortedIndex SortedIndex::latest(std::size_t most, const StorageLimits& limits) const {
  const std::span<const Entry> all = entries();
  WordWriter writer(limits);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (i + most >= all.size() || all[i + most].key != all[i].key) write_entry(all[i], writer);
  }
  return {writer.finish()};
}

IndexBuilder::IndexBuilder(const StorageLimits& limits, std::size_t builders)
    : limits_(limits),
      sorter_(std::make_shared<SortBudget>(std::min<std::uint64_t>(limits.buffers, 256U << 20U) / builders)) {}

SortedIndex IndexBuilder::finish(const SortedIndex& earlier) {
  WordWriter writer(limits_);
  std::span<const SortedIndex::Entry> left = earlier.entries();
  // These are the values that `earlier` has at the present key and time.
  std::multiset<std::uint64_t> written;
  std::pair<std::uint64_t, std::uint64_t> present;
  sorter_.drain([&](const Ranked& entry) {
    if (std::exchange(present, place_of(entry)) != place_of(entry)) written.clear();
    for (; !left.empty() && place_of(left[0]) <= present; left = left.subspan(1)) {
      write_entry(left[0], writer);
      if (place_of(left[0]) == present) written.insert(left[0].value);
    }
    if (written.extract(entry.value).empty()) write_entry(entry, writer);
  });
  for (const SortedIndex::Entry& entry : left) write_entry(entry, writer);
  return {writer.finish()};
}

}  // namespace shoal
