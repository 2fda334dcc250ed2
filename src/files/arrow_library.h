#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/arrow_abi.h"

namespace shoal {

/// The interface through which Shoal uses Apache Arrow to read object stores and Parquet. A plug-in implements it for
/// the command, and pyarrow for the Python package. Any thread may call it, but one at a time. A failure is a
/// `std::runtime_error` with Arrow's message.
class ArrowLibrary {
 public:
  /// Says where a file or folder is. `root` is a URL or a local path. `path` leads on from it, and is empty if `root`
  /// is the file.
  struct Location {
    std::string root;
    std::string path;
    double timeout = 0;  ///< The store of a URL may take this many seconds to answer a request.
  };

  /// The path and size of one file in a listing.
  struct Entry {
    std::string path;
    std::uint64_t size = 0;
  };

  /// The size of one row group of a Parquet file.
  struct RowGroup {
    std::uint64_t rows = 0;
    std::uint64_t bytes = 0;  ///< This is the size before compression.
  };

  /// Says which row groups and columns of a Parquet file to read, and in batches of what size.
  struct Selection {
    std::vector<int> groups;
    std::vector<std::string> columns;  ///< An empty list means all columns.
    std::size_t batch_rows = 0;
    bool uses_threads = false;
    /// If this is set, the groups are fetched in a few large requests, and stay in memory until the next selection.
    bool prefetches = false;
  };

  /// A file that Arrow has opened, from which to read bytes or Parquet's rows.
  class OpenFile {
   public:
    virtual ~OpenFile() = default;
    /// Fills `buffer`, which ends within the file.
    virtual void read_at(std::uint64_t position, std::span<char> buffer) = 0;
    /// `row_groups` and `read_rows` are for Parquet. The stream must not outlive the file.
    virtual std::vector<RowGroup> row_groups() = 0;
    virtual void read_rows(const Selection& selection, arrow::Stream& stream) = 0;
  };

  virtual ~ArrowLibrary() = default;
  /// Lists the file at the URL `place.root`, or all files below it. The list is empty if nothing is there.
  virtual std::vector<Entry> list(const Location& place) = 0;
  virtual std::unique_ptr<OpenFile> open(const Location& place) = 0;
};

/// Makes `library` take the place of the plug-in from now on.
void use_arrow_library(ArrowLibrary& library);

/// Returns the library, and loads the plug-in if need be. Throws an error that names `origin` if there is none.
ArrowLibrary& arrow_library(const std::string& origin);

}  // namespace shoal
