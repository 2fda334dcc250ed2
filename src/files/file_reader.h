#pragma once

#include <memory>
#include <optional>

#include "data/feed.h"
#include "files/data_file.h"
#include "files/text_format.h"

namespace shoal {

/// Samples or reads the rows of one open file, whatever its format. It borrows the `DataFile`, and the options and plan
/// of the hints.
class FileReader {
 public:
  /// `hints` with a plan are for `begin` and `next`, and those without are for `sample`.
  static std::unique_ptr<FileReader> open(const DataFile& file, const FormatHints& hints,
                                          CancellationToken& cancellation);

  virtual ~FileReader() = default;
  /// Returns the first rows, or nothing if the file has none. It can be called only once.
  virtual std::optional<Sample> sample() = 0;
  /// Prepares `next` to give the rows that belong to the range `wanted` of the file's bytes.
  virtual void begin(Range wanted, FileNotices& notices) = 0;
  /// Gives the next piece, as `Feed::next` does.
  virtual bool next(std::unique_ptr<Piece>& piece) = 0;
  /// Returns how many of the file's bytes have been read.
  virtual std::uint64_t position() const = 0;
};

bool is_parquet(const DataFile& file, const TextOptions& options, ByteSource& bytes);

}  // namespace shoal
