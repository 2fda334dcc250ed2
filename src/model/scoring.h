#pragma once

#include <functional>
#include <span>

#include "data/source.h"
#include "model/frozen_model.h"

namespace shoal {

/// Takes each block of rows with its logits, in source order.
using ScoredBlocks = std::function<void(const Rows& block, std::span<const float> logits)>;

/// Parses and scores `source` in one parallel pass, in bounded memory. Returns the number of rows.
std::uint64_t score_source(const FrozenModel& model, const Source& source, bool with_label, std::size_t threads,
                           const Context& context, const ScoredBlocks& use);

}  // namespace shoal
