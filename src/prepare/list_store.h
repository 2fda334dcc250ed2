#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "data/rows.h"
#include "prepare/byte_store.h"

namespace shoal {

/// Stores the keys of the lists of a `RowStore`, one after another. A stored row has the `KeyRange` of each of its
/// lists here. Threads may load and save different rows at once.
class ListStore {
 public:
  ListStore(std::size_t list_width, std::uint64_t most_memory, fs::path folder)
      : bytes_(most_memory, std::move(folder)), longest_(list_width) {}

  std::size_t bytes() const { return keys_ * sizeof(std::uint64_t); }
  bool is_on_disk() const { return bytes_.is_on_disk(); }
  std::size_t longest(std::size_t index) const { return longest_[index]; }

  /// Copies the keys of `rows`, whose `lists` are ranges of this store, into their `list_keys`, and points them there.
  void load(Rows& rows) const;
  /// Saves the lists of `rows`, which become the stored rows from `first_row` on. `places` has the ranges that those
  /// rows had, and gets the new ones. A list whose length has changed moves to the end, and its old room stays unused.
  void save(std::size_t first_row, const Rows& rows, std::span<KeyRange> places);

  /// Prefetches the lists of rows that will soon be read. No thread may save meanwhile.
  void read_ahead(Range rows) const;
  /// Frees the memory or disk space that only the lists of the rows before `row` take.
  void discard_before(std::size_t row);

 private:
  void find_room(std::size_t first_row, const Rows& rows, std::span<KeyRange> places);

  ByteStore bytes_;
  mutable std::shared_mutex moving_;  ///< The bytes move only under an exclusive lock of this.
  std::mutex growing_;                ///< This guards changes to the members below.
  std::atomic<std::size_t> keys_ = 0;
  std::vector<std::size_t> longest_;  ///< Each of a row's lists has had this many keys at most.
  /// Each run of rows whose lists lie together has their bytes here, under the number of its first row.
  std::map<std::size_t, Range> runs_;
  std::vector<std::size_t> page_ends_;  ///< Each huge page of the bytes has only lists of rows before this one.
  std::size_t unused_pages_ = 0;
};

}  // namespace shoal
