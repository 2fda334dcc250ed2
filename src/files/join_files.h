#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/joined_source.h"

namespace shoal {

/// Returns those of the data's options that hold for its joined tables too. A table's layout is found in its own file.
TextOptions options_for_joins(const TextOptions& data);

/// Divides an entry of `--join` into the table's files and its key.
std::pair<std::string, std::string> split_join(const std::string& entry);

/// Opens the tables that the entries of `--join` name. `options` are the data's.
std::vector<JoinSource> open_joins(const std::vector<std::string>& entries, const TextOptions& options,
                                   const std::function<bool()>& cancelled);

}  // namespace shoal
