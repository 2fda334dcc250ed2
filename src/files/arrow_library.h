#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/arrow_abi.h"

namespace shoal {

/// What Shoal needs of Apache Arrow: object stores and Parquet. A plug-in offers it to the command, and pyarrow to the
/// Python package. Any thread may call it, but one at a time. Failures are `std::runtime_error`s with Arrow's words.
class ArrowLibrary {
 public:
  /// `root` is a URL or a local path, and `path` leads on from it. It is empty if `root` is the file.
  struct Location {
    std::string root;
    std::string path;
    double timeout = 0;  ///< For a URL: the seconds that its store may take to answer a request.
  };

  struct Entry {
    std::string path;
    std::uint64_t size = 0;
  };

  struct RowGroup {
    std::uint64_t rows = 0;
    std::uint64_t bytes = 0;  ///< Before compression.
  };

  struct Selection {
    std::vector<int> groups;
    std::vector<std::string> columns;  ///< Empty: all.
    std::size_t batch_rows = 0;
    bool uses_threads = false;
  };

  class OpenFile {
   public:
    virtual ~OpenFile() = default;
    /// Fills `buffer`, which ends within the file.
    virtual void read_at(std::uint64_t position, std::span<char> buffer) = 0;
    /// These two are for Parquet. The stream must not outlive the file.
    virtual std::vector<RowGroup> row_groups() = 0;
    virtual void read_rows(const Selection& selection, arrow::Stream& stream) = 0;
  };

  virtual ~ArrowLibrary() = default;
  /// The file at the URL `place.root`, or all below it. None if nothing is there.
  virtual std::vector<Entry> list(const Location& place) = 0;
  virtual std::unique_ptr<OpenFile> open(const Location& place) = 0;
};

/// From now on, it takes the place of the plug-in.
void use_arrow_library(ArrowLibrary& library);

/// Throws an error that names `origin` if there is none.
ArrowLibrary& arrow_library(const std::string& origin);

}  // namespace shoal
