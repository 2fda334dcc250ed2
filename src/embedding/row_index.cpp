#include "embedding/row_index.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/range.h"
#include "shoal/error.h"

namespace shoal {

void RowIndex::clear() { std::fill_n(slots_, size_, 0); }

void RowIndex::grow(Arena& arena) {
  // A small index is sparse, for speed. A large one is dense and grows in small steps, for memory.
  constexpr std::size_t kFirstSlots = 512;
  constexpr std::size_t kLargeSlots = std::size_t{1} << 22U;
  constexpr std::size_t kPageSlots = kHugePage / sizeof(std::uint64_t);
  const std::span<std::uint64_t> old(slots_, size_);
  const std::size_t size = size_ < kLargeSlots ? std::max(2 * size_, kFirstSlots) : round_up(size_ / 4 * 5, kPageSlots);
  if (size > std::size_t{1} << 32U)
    throw Error("a table has over 2.8 billion rows for each thread. Use more threads or workers.");
  slots_ = arena.make_array<std::uint64_t>(size).data();
  size_ = size;
  room_ = size < kLargeSlots ? size / 3 * 2 : size / 5 * 4;

  // Both arrays are in the same order, so the new slots can take their memory as the old ones give theirs back.
  for (std::size_t first = 0, populated = 0; first < old.size(); first += kPageSlots) {
    const std::span<std::uint64_t> page = old.subspan(first, std::min(kPageSlots, old.size() - first));
    const std::size_t reached = std::min(size, round_up((first + page.size()) * size / old.size(), kPageSlots));
    Arena::populate(slots_ + populated, (reached - populated) * sizeof(std::uint64_t));
    populated = reached;
    for (const std::uint64_t entry : page) {
      if (entry != 0) place(entry);
    }
    Arena::release(page.data(), page.size_bytes());
  }
}

}  // namespace shoal
