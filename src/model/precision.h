#pragma once

#include <string_view>

#include "shoal/context.h"
#include "shoal/options.h"

namespace shoal {

std::string_view name_of(Precision precision);

/// Returns the precision that `--precision` names for prediction, or throws an `InputError`.
Precision prediction_precision_named(std::string_view name);

/// Returns what `auto` stands for on a GPU or on this CPU. Any other precision is returned as it is.
Precision resolve_auto_precision(Precision precision, bool is_on_gpu);

/// Returns `precision` if this CPU has its instructions. Otherwise it warns that the `activity` uses fp32, and returns
/// that.
Precision precision_or_fp32(Precision precision, std::string_view activity, const Context& context);

}  // namespace shoal
