#pragma once

#include <string>

#include "base/file.h"

// These functions name the files that the parts of one job write side by side, in one folder.

namespace shoal {

constexpr int kMostParts = 99'999;

/// Returns a name such as "part-00003-of-00008.csv".
std::string name_of_part(int part, int parts);

/// Makes the folder for the parts. Throws if it holds parts that would be read with the new ones: any at all for a job
/// that `writes_all`, and otherwise those of another number.
void make_parts_folder(const fs::path& folder, int parts, bool writes_all = false);

}  // namespace shoal
