#include "embedding/row_index.h"

#include <gtest/gtest.h>

namespace shoal {
namespace {

TEST(RowIndex, KeysThatComeInOrderStayNearTheirFirstSlots) {
  constexpr std::size_t kRows = 300'000;
  const auto key_of_row = [](std::size_t row) { return UINT64_MAX / kRows * row; };
  Arena arena;
  RowIndex index;
  for (std::size_t row = 0; row < kRows; ++row) {
    index.reserve(arena, row + 1);
    index.add(key_of_row(row), row);
    const std::size_t first = index.first_slot(key_of_row(row));
    std::size_t slot = first;
    ASSERT_EQ(index.probe(key_of_row(row), slot), row);
    ASSERT_TRUE(slot < first || slot - first < 5000) << row;
  }
  // The index is no larger than the same keys in any order would make it.
  EXPECT_LT(index.first_slot(UINT64_MAX), 2 * kRows);
}

}  // namespace
}  // namespace shoal
