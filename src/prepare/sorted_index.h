#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/sorter.h"
#include "prepare/byte_store.h"

// A joined table and a history are both looked up in a `SortedIndex`, which need not fit in memory.

namespace shoal {

/// An array of 64-bit words that never changes, in memory or in a mapped file. Copies share the words.
struct Words {
  std::span<const std::uint64_t> values;
  std::shared_ptr<const void> owner;
};

/// Collects any number of words. Beyond the limit on memory they go to a temporary file, which is then mapped.
class WordWriter {
 public:
  explicit WordWriter(StorageLimits limits) : limits_(std::move(limits)) {}

  std::uint64_t size() const { return flushed_ + pending_.size(); }
  void add(std::span<const std::uint64_t> words);
  Words finish();

 private:
  void flush();

  StorageLimits limits_;
  Buffer<std::uint64_t> pending_;
  std::uint64_t flushed_ = 0;
  std::optional<File> file_;
};

/// Finds values by a key and a time. Its entries are sorted by both.
struct SortedIndex {
  /// One value, which is three words.
  struct Entry {
    std::uint64_t key;
    std::uint64_t time;
    std::uint64_t value;
  };

  std::span<const Entry> entries() const;
  /// Returns the last `most` entries of `key` whose time is less than `time`.
  std::span<const Entry> before(std::uint64_t key, std::uint64_t time, std::size_t most) const;
  /// Returns an index of only the last `most` entries of each key.
  SortedIndex latest(std::size_t most, const StorageLimits& limits) const;

  Words words;
};

/// Sorts entries into a `SortedIndex`, in bounded memory.
class IndexBuilder {
 public:
  /// An entry, and its place among those that have the same key and time.
  struct Ranked {
    // NOLINTNEXTLINE(modernize-use-nullptr): the check mistakes the 0 that the compiler compares with
    auto operator<=>(const Ranked&) const = default;

    std::uint64_t key;
    std::uint64_t time;
    std::uint64_t rank;
    std::uint64_t value;
  };

  /// So many `builders` share the limits.
  explicit IndexBuilder(const StorageLimits& limits, std::size_t builders = 1);

  void add(const Ranked& entry) { sorter_.add(entry); }
  /// Returns the entries together with those of `earlier`, which come first at a tie. One that both have counts once.
  SortedIndex finish(const SortedIndex& earlier = {});

 private:
  StorageLimits limits_;
  Sorter<Ranked> sorter_;
};

}  // namespace shoal
