#pragma once

#include <functional>
#include <span>
#include <vector>

#include "data/source.h"
#include "model/frozen_model.h"

namespace shoal {

/// Takes each block of rows with its logits, in source order. Without labels, a bad row that is skipped has NaN.
using ScoredBlocks = std::function<void(const Rows& block, std::span<const float> logits)>;

/// Parses and scores `source` in one parallel pass, in bounded memory. Returns the number of rows.
std::uint64_t score_source(const FrozenModel& model, const Source& source, bool with_label, std::size_t threads,
                           const Context& context, const ScoredBlocks& use);

/// The probability of label 1 for each row.
std::vector<float> predict_source(const FrozenModel& model, const Source& source, std::size_t threads,
                                  const Context& context);

Metrics evaluate_source(const FrozenModel& model, const Source& source, std::size_t threads, const Context& context,
                        bool saves_memory = false);

}  // namespace shoal
