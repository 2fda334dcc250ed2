#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/range.h"
#include "base/system.h"

namespace shoal {
namespace {

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer does not follow mremap, and would see races on addresses that are used again.
bool is_mapped(std::size_t /*bytes*/) { return false; }
#else
bool is_mapped(std::size_t bytes) { return bytes >= kHugePage; }
#endif

void* map_pages(void* old, std::size_t old_bytes, std::size_t bytes) {
  void* data = os::grow_mapping(old, old_bytes, bytes);
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

}  // namespace

Allocation::~Allocation() {
  if (is_mapped(bytes_)) {
    munmap(data_, bytes_);
  } else {
    std::free(data_);
  }
}

void Allocation::grow(std::size_t bytes) {
  bytes = round_up(std::max(bytes, bytes_ + bytes_ / 2), kCacheLine);
  if (is_mapped(bytes)) bytes = round_up(bytes, kHugePage);
  if (is_mapped(bytes_)) {
    data_ = map_pages(data_, bytes_, bytes);
  } else {
    void* data = is_mapped(bytes) ? map_pages(nullptr, 0, bytes) : std::aligned_alloc(kCacheLine, bytes);
    if (data == nullptr) throw std::bad_alloc();
    if (bytes_ > 0) std::memcpy(data, data_, bytes_);
    std::free(std::exchange(data_, data));
  }
  bytes_ = bytes;
}

}  // namespace shoal
