#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/file.h"
#include "base/range.h"

namespace shoal {

/// Says how much memory stored rows may take, and in which folder they spill to disk beyond that.
struct StorageLimits {
  std::uint64_t memory = UINT64_MAX;   ///< One store may take this many bytes of memory.
  fs::path folder;                     ///< Larger stores go here, as `File::temporary` takes it.
  std::uint64_t buffers = UINT64_MAX;  ///< All readers together may gather rows from disk into this many bytes.
};

/// Stores any number of bytes: in memory or, once they outgrow their limit, in a temporary file without a name. The
/// system then caches what it can spare the memory for. Threads and forked processes may read at once, and write
/// different bytes.
class ByteStore {
 public:
  /// So many bytes pass to or from the file at once, which keeps them in the CPU's cache.
  static constexpr std::size_t kTransferBytes = 256 << 10;

  ByteStore(std::uint64_t most_memory, fs::path folder) : most_memory_(most_memory), folder_(std::move(folder)) {}

  bool is_on_disk() const { return file_ != nullptr; }
  /// Returns the bytes of a store that is not on disk.
  char* memory() { return memory_.data(); }
  const char* memory() const { return memory_.data(); }

  /// Returns whether growing to `size` moves the bytes. If it does not, other threads may read and write meanwhile.
  bool moves_at(std::size_t size) const {
    return !file_ && size > std::min<std::uint64_t>(memory_.capacity(), most_memory_);
  }
  /// New bytes must be written before they are read, unless they are `zeroed`.
  void resize(std::size_t size, bool zeroed = false);

  void write(std::size_t position, std::string_view bytes);
  void read(std::size_t position, std::span<char> bytes) const;

  /// Calls `use(i, bytes)` with the bytes in the range `place_of(i)`, for each i below `count` and in any order. On
  /// disk, it is much faster for many places at once, of which some lie close.
  template <typename PlaceOf, typename Use>
  void gather(std::size_t count, const PlaceOf& place_of, const Use& use) const {
    constexpr std::size_t kAhead = 6;
    if (file_) return gather_from_disk(count, place_of, use);
    for (std::size_t i = 0; i < count; ++i) {
      if (i + kAhead < count) prefetch(memory() + place_of(i + kAhead).begin, place_of(i + kAhead).size());
      use(i, memory() + place_of(i).begin);
    }
  }

  /// Prefetches bytes that will soon be read.
  void read_ahead(Range bytes) const;
  /// Frees the memory or disk space of the bytes before `position`, which are never read again.
  void discard_before(std::size_t position);

 private:
  /// Returns the numbers from 0 that stand for `values`, arranged so that those of equal values are together.
  static std::vector<std::uint32_t> grouped(std::span<const std::uint64_t> values);

  template <typename PlaceOf, typename Use>
  void gather_from_disk(std::size_t count, const PlaceOf& place_of, const Use& use) const {
    // A system call takes as long as copying so many bytes.
    constexpr std::size_t kCallBytes = 8 << 10;
    std::vector<std::uint64_t> regions(count);
    for (std::size_t i = 0; i < count; ++i) regions[i] = place_of(i).begin / kTransferBytes;
    const std::vector<std::uint32_t> order = grouped(regions);
    Buffer<char> bytes;
    const auto load = [&](Range range) {
      bytes.resize(range.size());
      read(range.begin, bytes);
    };
    for (std::size_t first = 0, end = 0; first < count; first = end) {
      Range near = place_of(order[first]);
      std::size_t cost_apart = 0;
      for (end = first; end < count && regions[order[end]] == regions[order[first]]; ++end) {
        const Range place = place_of(order[end]);
        near = {std::min(near.begin, place.begin), std::max(near.end, place.end)};
        cost_apart += place.size() + kCallBytes;
      }
      const bool at_once = near.size() <= cost_apart;
      if (at_once) load(near);
      for (const std::size_t i : std::span(order).subspan(first, end - first)) {
        if (!at_once) load(place_of(i));
        use(i, bytes.data() + (at_once ? place_of(i).begin - near.begin : 0));
      }
    }
  }

  std::uint64_t most_memory_;
  fs::path folder_;
  std::size_t size_ = 0;
  std::size_t discarded_ = 0;
  Buffer<char> memory_;
  std::unique_ptr<File> file_;
};

}  // namespace shoal
