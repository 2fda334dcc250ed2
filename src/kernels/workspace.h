#pragma once

#include "base/buffer.h"
#include "base/range.h"
#include "kernels/matrix.h"

namespace shoal {

/// A scratch matrix that owns its memory and is reused from tile to tile. Its rows start on cache lines.
class Workspace {
 public:
  /// Returns an odd number of cache lines, which spreads a column over all sets of the cache.
  static std::size_t stride_for(std::size_t columns) {
    constexpr std::size_t kLine = kCacheLine / sizeof(float);
    return (divide_up(columns, kLine) | 1U) * kLine;
  }

  kernels::Matrix resize(std::size_t rows, std::size_t columns) {
    view_ = {nullptr, rows, columns, stride_for(columns)};
    values_.resize(std::max<std::size_t>(rows, 1) * view_.stride);
    view_.data = values_.data();
    return view_;
  }
  kernels::Matrix view() const { return view_; }

 private:
  Buffer<float> values_;
  kernels::Matrix view_;
};

}  // namespace shoal
