#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

namespace shoal {

/// Memory that the processes of a run share: a large range of addresses that costs nothing until it is
/// touched. It has no name in any file system, so it needs no room in /dev/shm, no stranger can open it, and
/// it goes with the last process that maps it. Forked children see it at the same address.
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

  /// Aligned to a cache line at least.
  std::byte* allocate(std::size_t bytes);
  /// Gives the pages back to the system. The addresses are not used again.
  static void release(void* data, std::size_t bytes);
  /// Says that the memory is about to be filled, and then read at random: it gets huge pages if it can.
  static void populate(void* data, std::size_t bytes);

  /// Makes the pages that this process has touched count as its own no longer. Their contents stay.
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

/// An array in an arena that one thread may replace with a larger one. Put it in the arena itself, and let
/// others read it only after a barrier.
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
