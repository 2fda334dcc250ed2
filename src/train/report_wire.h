#pragma once

#include <string>

#include "shoal/results.h"

// These functions pack a report into a message for other ranks, and unpack it, without loss.

namespace shoal {

std::string pack(TrainReport report);
TrainReport unpack_report(const std::string& message);

}  // namespace shoal
