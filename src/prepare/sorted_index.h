#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/sorter.h"
#include "prepare/integer_array.h"

// A joined table and a history are both looked up in a `SortedIndex`, which need not fit in memory.

namespace shoal {

/// Finds values by a key and a time. Its entries are sorted by both.
struct SortedIndex {
  /// One value, with its key and its time.
  struct Entry {
    static constexpr std::size_t kIntegers = 3;

    std::uint64_t key;
    std::uint64_t time;
    std::uint64_t value;
  };

  static constexpr std::size_t kBlockEntries = 128;

  std::size_t size() const { return integers.size() / Entry::kIntegers; }
  /// Returns the entries in `range`, which may lie in `scratch`.
  std::span<const Entry> read(Range range, IntegerArray::Scratch& scratch) const;
  /// Returns the last `most` entries of `key` whose time is less than `time`.
  std::span<const Entry> before(std::uint64_t key, std::uint64_t time, std::size_t most,
                                IntegerArray::Scratch& scratch) const;
  /// Returns an index of only the last `most` entries of each key.
  SortedIndex latest(std::size_t most, const StorageLimits& limits) const;

  IntegerArray integers;
  /// If this is set, it has the first entry of each block, so that a search reads only one block.
  std::shared_ptr<const std::vector<Entry>> block_starts{};
};

/// Goes through the entries of an index in order, from entry `first` on. It borrows the index.
class IndexCursor {
 public:
  explicit IndexCursor(const SortedIndex& index, std::size_t first = 0) : index_(index), unread_(first) { refill(); }

  bool has_more() const { return !left_.empty(); }
  const SortedIndex::Entry& entry() const { return left_[0]; }
  void advance();

 private:
  void refill();

  const SortedIndex& index_;
  std::size_t unread_;
  IntegerArray::Scratch scratch_;
  std::span<const SortedIndex::Entry> left_;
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
