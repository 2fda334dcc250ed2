#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/manifest.h"

// The parity of some files is the exclusive or of their bytes, with zeros after the end of the shorter ones. Any one of
// the files is in turn the parity of the others and that result.

namespace shoal {

/// A parity file that has been written, and the files that it covers.
struct Parity {  // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  std::string name;
  Json sizes;                            ///< The size of each covered file, by its name.
  std::vector<std::uint64_t> checksums;  ///< The checksum of what was read of each covered file.
};

/// Returns a text that a checkpoint's files of one kind share. Pages, the model, its statistics and each growing entry
/// are of different kinds.
std::string kind_of(const std::string& name);

/// Writes and syncs the parity of the files `names` in `folder`, beside them. Errors name `shown_folder` instead.
Parity write_parity_of(const fs::path& folder, const std::vector<std::string>& names, const fs::path& shown_folder);

/// Replaces the damaged file `name` in `folder` with one that is rebuilt from its parity. `parities` has the `sizes` of
/// each parity, by its name. Returns false, and changes nothing, unless the rebuilt file has `checksum`, in hex.
bool rebuild_from_parity(const fs::path& folder, const Json& parities, const std::string& name, const Json& checksum);

}  // namespace shoal
