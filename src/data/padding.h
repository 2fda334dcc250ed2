#pragma once

#include <cstdint>
#include <span>

#include "data/schema.h"

// PyTorch modules get the keys of rows as a padded matrix, in which each field has its `slots` in turn.

namespace shoal {

/// This key fills the slots that a list has no id for.
constexpr std::uint64_t kPadding = 0;

/// Returns the number of keys in a padded row.
std::size_t padded_width(std::span<const Field> fields);

/// Returns the bytes of a padded row of that `shape`, by which readers choose how many rows to put in a block. A list
/// without a cap counts as a few hundred ids at most.
std::size_t padded_bytes(const RowShape& shape, const Schema& schema);

/// Writes the padded matrix of `rows`. Of a list that is too long for its slots, it takes the last ids.
void pad_keys(const Rows& rows, std::span<const Field> fields, std::uint64_t* matrix);

/// Returns `padded`, whose `keys` are a padded matrix, with the padding taken out.
Rows without_padding(Rows padded, const Schema& schema);

}  // namespace shoal
