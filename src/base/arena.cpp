#include "base/arena.h"

#include <sys/mman.h>

#include <atomic>
#include <bit>
#include <new>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/range.h"
#include "base/system.h"

namespace shoal {
namespace {

/// Returns the whole units of `unit` bytes that lie inside a block, as offsets from the block's start.
Range whole_units(const void* data, std::size_t bytes, std::size_t unit) {
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::size_t first = round_up(start, unit);
  const std::size_t last = (start + bytes) / unit * unit;
  return first < last ? Range{first - start, last - start} : Range{};
}

}  // namespace

Arena::Arena(double share) {
  // Tables double, and what they outgrow is not used again, so the range is a multiple of the memory.
  capacity_ = std::bit_ceil(4 * physical_memory());
  adapt_to_address_limit();
  if (const std::optional<std::uint64_t> left = address_space_left())
    capacity_ = std::min(capacity_, static_cast<std::size_t>(share * static_cast<double>(*left)));
  // A system that does not overcommit memory grants only a smaller range.
  for (capacity_ = round_up(capacity_, kHugePage); capacity_ >= kHugePage;
       capacity_ = capacity_ / 4 / kHugePage * kHugePage) {
    // Huge pages need the memory to start on a multiple of their size, so it is placed inside a larger range.
    range_ = mmap(nullptr, capacity_ + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range_ == MAP_FAILED) continue;
    base_ = static_cast<std::byte*>(range_) + whole_units(range_, 2 * kHugePage, kHugePage).begin;
    constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    if (mmap(base_, capacity_, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED) {
      os::exclude_from_core_dumps(base_, capacity_);
      new (base_) std::atomic<std::size_t>(kCacheLine);
      return;
    }
    munmap(range_, capacity_ + kHugePage);
  }
  throw std::bad_alloc();
}

Arena::~Arena() { munmap(range_, capacity_ + kHugePage); }

std::byte* Arena::allocate(std::size_t bytes) {
  const std::size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  auto& used = *reinterpret_cast<std::atomic<std::size_t>*>(base_);
  std::size_t before = used.load();
  std::size_t start = 0;
  do {
    start = round_up(before, alignment);
    if (start > capacity_ || bytes > capacity_ - start) throw std::bad_alloc();
  } while (!used.compare_exchange_weak(before, start + bytes));
  return base_ + start;
}

void Arena::release(void* data, std::size_t bytes) {
  const Range pages = whole_units(data, bytes, page_size());
  if (pages.size() > 0) os::release_shared_pages(static_cast<std::byte*>(data) + pages.begin, pages.size());
}

void Arena::drop_resident_pages() const { os::drop_resident_pages(base_, capacity_); }

void Arena::populate(void* data, std::size_t bytes) {
  // Most systems deny shared memory huge pages on a fault, but grant them on request, for a range that holds
  // at least one page.
  const Range pages = whole_units(data, bytes, kHugePage);
  auto* first = static_cast<std::byte*>(data);
  for (std::size_t at = pages.begin; at < pages.end; at += kHugePage) {
    static_cast<void>(*static_cast<volatile std::byte*>(first + at));
    if (!os::make_huge_page(first + at, kHugePage)) return;
  }
}

}  // namespace shoal
