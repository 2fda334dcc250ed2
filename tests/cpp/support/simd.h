#pragma once

#include <hwy/targets.h>

#include <array>

#include "kernels/matrix.h"
#include "support/helpers.h"

namespace shoal::kernels {

using Floats = std::vector<float>;

/// They reach every mix of vector widths.
constexpr std::array<std::size_t, 9> kWidths = {1, 3, 4, 8, 9, 16, 17, 31, 70};
constexpr std::size_t kRows = 5;

/// The rows have a gap between them, so that a kernel that runs past a row's end is seen.
inline Matrix padded(Floats& values, std::size_t width) { return {values.data(), kRows, width, width + 2}; }
inline Floats random_matrix(std::size_t width, std::uint64_t seed) { return random_floats(kRows * (width + 2), seed); }

/// Runs a test of a kernel once for each SIMD target that this CPU supports.
class Simd : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace shoal::kernels
