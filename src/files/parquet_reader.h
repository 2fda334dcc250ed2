#pragma once

#include "files/file_reader.h"

namespace shoal {

/// Opens a Parquet file. Arrow decodes it batch by batch, and only the columns that the plan needs.
std::unique_ptr<FileReader> open_parquet(const DataFile& file, std::unique_ptr<ByteSource> bytes,
                                         const FormatHints& hints);

}  // namespace shoal
