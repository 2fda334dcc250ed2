#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "prepare/byte_store.h"

namespace shoal {

/// An array of 64-bit integers that never changes, in memory or in a temporary file. Copies share the integers, and
/// threads may read at once.
class IntegerArray {
 public:
  using Scratch = std::vector<std::uint64_t>;
  static constexpr std::size_t kBytes = sizeof(std::uint64_t);

  IntegerArray() = default;
  IntegerArray(std::span<const std::uint64_t> values, std::shared_ptr<const void> owner)
      : values_(values), owner_(std::move(owner)) {}
  explicit IntegerArray(File file);

  std::size_t size() const { return values_.size(); }
  /// Returns `count` integers from `first` on, which may lie in `scratch`. Throws if there are not so many.
  std::span<const std::uint64_t> read(std::uint64_t first, std::uint64_t count, Scratch& scratch) const;
  /// Returns all integers. Unlike `read`, using them makes a file's pages count as this process's memory.
  std::span<const std::uint64_t> all() const { return values_; }
  /// Returns what keeps `all` alive. Unlike a copy of the array, it keeps no file open.
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  std::span<const std::uint64_t> values_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<const File> file_;
};

/// Collects any number of integers. Beyond the limit on memory they go to a temporary file.
class IntegerArrayWriter {
 public:
  explicit IntegerArrayWriter(StorageLimits limits) : limits_(std::move(limits)) {}

  std::uint64_t size() const { return flushed_ + pending_.size(); }
  void add(std::span<const std::uint64_t> integers);
  IntegerArray finish();

 private:
  void flush();

  StorageLimits limits_;
  Buffer<std::uint64_t> pending_;
  std::uint64_t flushed_ = 0;
  std::optional<File> file_;
};

}  // namespace shoal
