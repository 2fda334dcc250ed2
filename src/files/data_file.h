#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/cancellation.h"
#include "data/sample.h"
#include "files/arrow_library.h"

namespace shoal {

class Pipe;

/// A file to read rows from: on this machine, in an object store, or a pipe.
struct DataFile {
  /// Tells a local file's later state from the one in which it was listed.
  struct Stamp {
    std::int64_t modified = 0;
    std::uint64_t last_bytes = 0;    ///< Their hash.
    std::uint64_t spread_bytes = 0;  ///< The hash of a few stretches before those, from the start on.
  };

  static DataFile of_path(const std::string& path);
  static DataFile of_pipe(const std::string& path, double timeout);

  bool is_remote() const;
  /// Runs a call of `library` for this file, and turns its failure into an `InputError` that names the file.
  void call_arrow(const std::function<void(ArrowLibrary& library)>& call) const;
  std::unique_ptr<ArrowLibrary::OpenFile> open_in_arrow() const;

  ArrowLibrary::Location place;
  std::string name;        ///< For messages.
  std::uint64_t size = 0;  ///< 1 for a pipe.
  Partitions partitions;
  std::shared_ptr<Pipe> pipe;
  std::optional<Stamp> stamp;
  std::string warning;  ///< What the user should hear when it is read, or empty.
};

/// Lists the remote ones among `files` again, and throws if one has another size than it had. A store tells a reader
/// nothing when an object is replaced between two requests.
void check_remote_sizes(const std::vector<DataFile>& files);

/// An open `DataFile`, which it borrows.
class ByteSource {
 public:
  /// A pipe keeps what it gives, so that it can be opened again, unless this is the `last_time`.
  static std::unique_ptr<ByteSource> open(const DataFile& file, bool last_time, CancellationToken& cancellation);

  virtual ~ByteSource() = default;
  /// Fills `buffer`, short of the end. Returns the bytes read. It throws as `check_unchanged` does.
  virtual std::size_t read_at(std::uint64_t position, std::span<char> buffer) = 0;
  /// Throws if the file has become shorter or has been rewritten since it was listed. It may grow at its end.
  virtual void check_unchanged() const {}
};

}  // namespace shoal
