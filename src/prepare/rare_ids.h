#pragma once

#include <cstdint>
#include <vector>

#include "base/key_index.h"
#include "prepare/passes.h"

namespace shoal {

/// Returns, for each field, the keys that occur `min_count` times or more on all hosts together, rising. `before` is as
/// for `scan_fields`.
std::vector<KeyIndex> frequent_keys(const RowStore& rows, const std::vector<Field>& fields, std::uint32_t min_count,
                                    const PassContext& passes, const RowTransform& before = {});

/// Replaces the field's other keys with its unknown key, except those for which `is_known` is true, if it is set.
void merge_rare_ids(Rows& rows, const Field& field, const KeyIndex& frequent,
                    const std::function<bool(std::uint64_t key)>& is_known = {});

}  // namespace shoal
