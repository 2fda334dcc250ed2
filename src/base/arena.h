#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

namespace shoal {

/// Allocates the memory that the processes of a run share. An arena is a large range of addresses that costs nothing
/// until it is touched. It has no name in any file system, so it needs no room in /dev/shm, no other program can open
/// it, and it is freed with the last process that maps it. Forked children see it at the same address.
///
/// Any thread of any of those processes may allocate. New memory is zero.
class Arena {
 public:
  /// The range counts against a limit on address space, though it is not touched. Under such a limit, an arena takes
  /// a share of what is left: most of it for a model in training, and little for anything else.
  static constexpr double kModelShare = 2.0 / 3;
  static constexpr double kSmallShare = 1.0 / 16;

  explicit Arena(double share = kSmallShare);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Returns memory that is aligned to a cache line at least.
  std::byte* allocate(std::size_t bytes);
  /// Gives the pages back to the system. The addresses are not used again.
  static void release(void* data, std::size_t bytes);
  /// Asks for huge pages for memory that is about to be filled and then read at random.
  static void populate(void* data, std::size_t bytes);

  /// Takes the pages that this process has touched out of its resident set. Their contents stay.
  void drop_resident_pages() const;

  template <typename T>
  requires std::is_trivially_destructible_v<T> std::span<T> make_array(std::size_t count) {
    T* values = reinterpret_cast<T*>(allocate(count * sizeof(T)));
    if constexpr (!std::is_arithmetic_v<T>) std::uninitialized_value_construct_n(values, count);
    return {values, count};
  }

  template <typename T>
  T& make() {
    return make_array<T>(1)[0];
  }

 private:
  void* range_ = nullptr;
  std::byte* base_ = nullptr;
  std::size_t capacity_ = 0;
};

/// A growable array in an arena, which one thread writes and other processes read. Put the object itself in the arena,
/// and let the others read it only after a barrier.
template <typename T>
class SharedBuffer {
 public:
  /// Makes room for `size` values. The contents are lost if it has to grow.
  T* reserve(Arena& arena, std::size_t size) {
    if (size > capacity_) {
      Arena::release(data_, capacity_ * sizeof(T));
      capacity_ = size + size / 2;
      data_ = arena.make_array<T>(capacity_).data();
    }
    return data_;
  }

  T* data() const { return data_; }

 private:
  T* data_ = nullptr;
  std::size_t capacity_ = 0;
};

}  // namespace shoal
