#pragma once

#include <string>

#include "train/report_json.h"

namespace shoal::html {

/// Returns the section with a model's metrics on some rows and the importance of its columns, or nothing for null.
std::string evaluation_section(const Json& evaluation);

}  // namespace shoal::html
