#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "prepare/step.h"

namespace shoal {

/// Calls `use(i, sorted)` with the values that dense column `columns[i]` has in a fixed sample of the training rows,
/// without the missing ones. The sample is the same on any number of hosts, and all of them call this together.
/// `before` changes the rows first. `use` is called on several threads at once.
void for_each_sorted_sample(const FitData& fitting, const RowTransform& before, std::span<const std::size_t> columns,
                            const std::function<void(std::size_t, const std::vector<float>& sorted)>& use);

/// Returns the tags that the rows of the same sample have, in rising order.
std::vector<std::uint64_t> sorted_sample_of_tags(const FitData& fitting);

}  // namespace shoal
