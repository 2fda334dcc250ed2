#pragma once

#include <utility>

#include "device/device.h"

namespace shoal::device {

/// Allocates zeroed memory on a device, or throws an error that gives the sizes.
void* allocate_or_throw(Device& device, std::size_t bytes);

/// Owns an array in a device's memory, which starts as zeros.
template <typename T>
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(Device& device, std::size_t size)
      : DeviceArray(device, allocate_or_throw(device, std::max<std::size_t>(size, 1) * sizeof(T)), size) {}
  /// Takes memory that the device has allocated.
  DeviceArray(Device& device, void* memory, std::size_t size)
      : data_(static_cast<T*>(memory), {&device}), size_(size) {}

  /// Returns an array with a copy of `values`.
  static DeviceArray copy_of(Device& device, std::span<const T> values) {
    DeviceArray array(device, values.size());
    device.copy(Stream::kMain, array.data(), values.data(), values.size_bytes());
    device.finish(Stream::kMain);
    return array;
  }

  /// Makes room for at least `size` values, and returns it. If the array grows, it is all zeros again.
  T* reserve(Device& device, std::size_t size) {
    if (size <= size_ && data_) return data();
    // Freeing memory would wait for the device too, but nothing could end that wait.
    if (data_) device.finish(Stream::kMain);
    const std::size_t more = data_ ? size / 4 : 0;
    data_.reset();
    *this = DeviceArray(device, size + more);
    return data();
  }

  T* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  /// Gives memory back to its device.
  struct Free {
    void operator()(T* memory) const { device->free(memory); }

    Device* device;
  };

  std::unique_ptr<T, Free> data_;
  std::size_t size_ = 0;
};

/// An array in pinned memory of the host, which a device can read and write while the host does other work.
template <typename T>
class PinnedArray {
 public:
  /// Sets the size, and returns the values, which are lost if the array grows.
  T* resize(Device& device, std::size_t size) {
    if (size > capacity_) {
      capacity_ = std::max(size, 2 * capacity_);
      data_ = static_cast<T*>(device.allocate_pinned(capacity_ * sizeof(T)));
    }
    size_ = size;
    return data_;
  }
  void assign(Device& device, std::span<const T> values) { std::ranges::copy(values, resize(device, values.size())); }

  /// Starts copying the values to `to`, which has room for them.
  void upload(Device& device, Stream stream, const DeviceArray<T>& to) const {
    device.copy(stream, to.data(), data_, size_ * sizeof(T));
  }
  /// Copies so many values from a device, and returns them when they are there.
  std::span<const T> download(Device& device, Stream stream, const T* from, std::size_t size) {
    device.copy(stream, resize(device, size), from, size * sizeof(T));
    device.finish(stream);
    return {data_, size_};
  }

  T* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace shoal::device
