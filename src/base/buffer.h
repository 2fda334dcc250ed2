#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

namespace shoal {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20U;

/// Owns a block of memory that is aligned to a cache line. Large blocks use huge pages and grow without a copy.
class Allocation {
 public:
  Allocation() = default;
  Allocation(Allocation&& other) noexcept { *this = std::move(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Allocation();

  /// Grows to at least `bytes`, keeping the contents.
  void grow(std::size_t bytes);
  void* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

/// A vector of trivially copyable values that never initializes them and never gives memory back.
template <typename T>
requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size) { resize(size); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(size_, other.size_);
    return *this;
  }

  void resize(std::size_t size) {
    if (size * sizeof(T) > memory_.bytes()) memory_.grow(size * sizeof(T));
    size_ = size;
  }

  void append(std::span<const T> values) {
    if (values.empty()) return;
    resize(size_ + values.size());
    std::memcpy(end() - values.size(), values.data(), values.size_bytes());
  }

  T* data() { return static_cast<T*>(memory_.data()); }
  const T* data() const { return static_cast<const T*>(memory_.data()); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](std::size_t i) { return data()[i]; }
  const T& operator[](std::size_t i) const { return data()[i]; }
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return memory_.bytes() / sizeof(T); }
  bool empty() const { return size_ == 0; }

 private:
  Allocation memory_;
  std::size_t size_ = 0;
};

/// Prefetches the cache lines that hold the `bytes` bytes at `address`.
inline void prefetch(const void* address, std::size_t bytes) {
  const char* first = static_cast<const char*>(address);
  for (std::size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(first + at);
  if (bytes > 0) __builtin_prefetch(first + bytes - 1);
}

/// Copies a few floats inline, because a call of `memcpy` would take longer than the copy.
inline void copy_short(const float* from, std::size_t count, float* to) {
  constexpr std::size_t kAtOnce = 4;
  if (count < kAtOnce) {
    if (count == 0) return;
    for (const std::size_t at : {std::size_t{0}, count / 2, count - 1}) to[at] = from[at];
    return;
  }
  for (std::size_t at = 0; at < count; at += kAtOnce) {
    const std::size_t first = std::min(at, count - kAtOnce);
    std::memcpy(to + first, from + first, kAtOnce * sizeof(float));
  }
}

}  // namespace shoal
