#pragma once

#include <string>

#include "shoal/results.h"

// A report as a message, exactly.

namespace shoal {

std::string pack(const TrainReport& report);
TrainReport unpack_report(const std::string& message);

}  // namespace shoal
