#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/watch.h"
#include "data/sample.h"
#include "files/arrow_library.h"

namespace shoal {

class Pipe;

/// A file to read rows from: on this machine, in an object store, or a pipe.
struct DataFile {
  static DataFile of_pipe(const std::string& path, double timeout);

  bool is_remote() const;
  /// Runs a call of `library` for this file, and turns its failure into an `InputError` that names the file.
  void ask_arrow(const std::function<void(ArrowLibrary& library)>& call) const;
  std::unique_ptr<ArrowLibrary::OpenFile> open_in_arrow() const;

  ArrowLibrary::Place place;
  std::string name;        ///< For messages.
  std::uint64_t size = 0;  ///< 1 for a pipe.
  Partitions partitions;
  std::shared_ptr<Pipe> pipe;
};

/// An open `DataFile`.
class Bytes {
 public:
  /// A pipe keeps what it gives, so that it can be opened again, unless this is the `last_time`.
  static std::unique_ptr<Bytes> open(const DataFile& file, bool last_time, Watch& watch);

  virtual ~Bytes() = default;
  /// Fills `buffer`, short of the end. Returns the bytes read.
  virtual std::size_t read_at(std::uint64_t position, std::span<char> buffer) = 0;
};

}  // namespace shoal
