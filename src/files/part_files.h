#pragma once

#include <string>

#include "base/file.h"

// These functions name the files that the parts of one job write side by side, in one folder.

namespace shoal {

constexpr int kMostParts = 99'999;

/// Returns a name such as "part-00003-of-00008.csv".
std::string name_of_part(int part, int parts);

/// Makes the folder for the parts. Throws if it holds parts of another number, which would be read with the new ones.
void make_parts_folder(const fs::path& folder, int parts);

}  // namespace shoal
