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

/// Describes one file to read rows from, which may be on this machine, in an object store, or a pipe.
struct DataFile {
  /// The time and hashes of a local file when it was listed, from which a later change is detected.
  struct Stamp {
    std::int64_t modified = 0;
    std::uint64_t last_bytes = 0;    ///< This is the hash of the file's last bytes.
    std::uint64_t spread_bytes = 0;  ///< This is the hash of a few ranges spread over the file, from the start on.
  };

  static DataFile of_path(const std::string& path);
  static DataFile of_pipe(const std::string& path, double timeout);
  /// Returns a file whose bytes are in memory.
  static DataFile of_bytes(std::string name, std::string bytes);

  bool is_remote() const;
  /// Runs a call of `library` for this file, and turns its failure into an `InputError` that names the file.
  void call_arrow(const std::function<void(ArrowLibrary& library)>& call) const;
  std::unique_ptr<ArrowLibrary::OpenFile> open_in_arrow() const;

  ArrowLibrary::Location place;
  std::string name;        ///< Messages call the file this.
  std::uint64_t size = 0;  ///< A pipe has the size 1.
  Partitions partitions;
  std::shared_ptr<Pipe> pipe;
  std::optional<Stamp> stamp;
  std::string warning;                         ///< If this is not empty, the user is told it when the file is read.
  std::shared_ptr<const std::string> bytes{};  ///< If this is set, it is the whole file.
};

/// Lists the remote ones among `files` again, and throws if one has another size than it had. A store tells a reader
/// nothing when an object is replaced between two requests.
void check_remote_sizes(const std::vector<DataFile>& files);

/// Reads the raw bytes of an open `DataFile` at any position, wherever the file lies. It borrows the `DataFile`.
class ByteSource {
 public:
  /// A pipe keeps what it gives, so that it can be opened again, unless this is the `last_time`.
  static std::unique_ptr<ByteSource> open(const DataFile& file, bool last_time, CancellationToken& cancellation);

  virtual ~ByteSource() = default;
  /// Fills `buffer` unless the file ends first, and returns the number of bytes read. It throws as `check_unchanged`
  /// does.
  virtual std::size_t read_at(std::uint64_t position, std::span<char> buffer) = 0;
  /// Throws if the file has become shorter or has been rewritten since it was listed. It may grow at its end.
  virtual void check_unchanged() const {}
};

}  // namespace shoal
