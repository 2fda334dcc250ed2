#pragma once

#include "prepare/host_rows.h"

namespace shoal {

/// Warns of each column that alone predicts a label almost perfectly, as one does that is only known afterwards. It
/// judges a fixed sample of the training rows, which must not be preprocessed yet. All hosts call it together.
void warn_of_leaks(const HostRows& train, const Schema& schema, const PassContext& passes);

}  // namespace shoal
