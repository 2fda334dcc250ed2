#pragma once

#include <cstdint>
#include <span>

#include "embedding/row_format.h"

namespace shoal {

/// Shrinks the weights of rows that a step is about to update, by the steps that have passed since their last update.
/// `targets` have their weights as floats. What is frozen stays as it is, and so does a row at its first update of the
/// run, which may hold all that an earlier model or an imported vector knew of its id.
void decay_rare_rows(const RowFormat& format, std::span<void* const> rows,
                     std::span<const kernels::UpdateTarget> targets, std::uint64_t steps_taken);

}  // namespace shoal
