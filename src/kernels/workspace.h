#pragma once

#include "base/buffer.h"
#include "base/range.h"
#include "kernels/matrix.h"

namespace shoal {

/// A scratch matrix that owns its memory and is reused from tile to tile. Its rows start on cache lines.
class Workspace {
 public:
  kernels::Matrix resize(std::size_t rows, std::size_t columns) {
    // An odd number of cache lines spreads a column over all sets of the cache.
    constexpr std::size_t kLine = kCacheLine / sizeof(float);
    view_ = {nullptr, rows, columns, (divide_up(columns, kLine) | 1U) * kLine};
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
