#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/file.h"

namespace shoal {

/// Sorts any number of values. Beyond `most_in_memory`, it writes sorted runs to a temporary file, and merges those.
class SortedScores {
 public:
  explicit SortedScores(std::size_t most_in_memory) : most_(most_in_memory) {}

  void add(std::uint32_t value) {
    if (values_.size() == most_) spill();
    values_.resize(values_.size() + 1);
    values_[values_.size() - 1] = value;
  }

  /// Gives all values to `use`, rising, some at a time.
  void drain(const std::function<void(std::span<const std::uint32_t>)>& use);

 private:
  void sort();
  void spill();

  std::size_t most_;
  Buffer<std::uint32_t> values_;
  Buffer<std::uint32_t> scratch_;
  std::optional<File> file_;
  std::vector<Range> runs_;  ///< Among the file's values.
};

}  // namespace shoal
