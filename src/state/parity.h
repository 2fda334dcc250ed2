#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/manifest.h"

// The parity of some files is the exclusive or of their bytes, with zeros after the end of the shorter ones. Any one of
// the files is in turn the parity of the others and that result.

namespace shoal {

/// Work on some files of a checkpoint, which any host that sees them can do: finding their checksums, and with them
/// their parity if that is named.
struct FileTask {
  std::size_t host = 0;  ///< This host is to do it, if it can.
  std::vector<std::string> names;
  std::string parity{};
  std::vector<std::uint64_t> checksums{};  ///< The result has one for each name.
};

/// Does a task in `folder`, and syncs any parity. Errors name `shown_folder` instead.
void run_file_task(FileTask& task, const fs::path& folder, const fs::path& shown_folder);

/// Returns a text that a checkpoint's files of one kind share. Pages, the model, its statistics and each growing entry
/// are of different kinds.
std::string kind_of(const std::string& name);

/// Returns the name of a parity whose first file is `name`. Each host has its own for the parts of the model.
std::string parity_name(const std::string& name, std::size_t host = 0);

/// Replaces the damaged file `name` in `folder` with one that is rebuilt from its parity. `parities` has the `sizes` of
/// each parity, by its name. Returns false, and changes nothing, unless the rebuilt file has `checksum`, in hex.
bool rebuild_from_parity(const fs::path& folder, const Json& parities, const std::string& name, const Json& checksum);

}  // namespace shoal
