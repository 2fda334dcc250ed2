#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "prepare/byte_store.h"

namespace shoal {

/// A growing sequence of plain values for a later pass. It moves to a temporary file when it outgrows its memory.
template <typename T>
class SpillVector {
 public:
  explicit SpillVector(std::size_t most_bytes) : store_(most_bytes, {}) {}

  std::size_t size() const { return stored_ + latest_.size(); }

  void add(const T& value) {
    latest_.push_back(value);
    if (latest_.size() == kLatestValues) flush();
  }

  void append(std::span<const T> values) {
    flush();
    store(values);
  }

  std::vector<T> read(Range range) const {
    std::vector<T> values(range.size());
    const std::size_t early = std::clamp(stored_, range.begin, range.end) - range.begin;
    if (early > 0) store_.read(range.begin * sizeof(T), {reinterpret_cast<char*>(values.data()), early * sizeof(T)});
    for (std::size_t i = early; i < values.size(); ++i) values[i] = latest_[range.begin + i - stored_];
    return values;
  }

  template <typename Use>
  void for_each(const Use& use) const {
    for (std::size_t first = 0; first < size(); first += kLatestValues) {
      for (const T& value : read({first, std::min(first + kLatestValues, size())})) use(value);
    }
  }

 private:
  /// Single values wait until there are so many, so that they do not each cost a system call.
  static constexpr std::size_t kLatestValues = 2048;

  void flush() {
    store(latest_);
    latest_.clear();
  }

  void store(std::span<const T> values) {
    store_.resize((stored_ + values.size()) * sizeof(T));
    store_.write(stored_ * sizeof(T), {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    stored_ += values.size();
  }

  ByteStore store_;
  std::size_t stored_ = 0;
  std::vector<T> latest_;
};

}  // namespace shoal
