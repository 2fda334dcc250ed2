#pragma once

#include <memory>
#include <optional>

#include "data/feed.h"
#include "files/data_file.h"
#include "files/text_format.h"

namespace shoal {

/// One open file, in any format. It borrows the `DataFile` and the hints' options and plan.
class FileReader {
 public:
  /// `hints` with a plan are for `begin` and `next`, and those without are for `sample`.
  static std::unique_ptr<FileReader> open(const DataFile& file, const FormatHints& hints,
                                          CancellationToken& cancellation);

  virtual ~FileReader() = default;
  /// Unset if the file has no rows. It can be called only once.
  virtual std::optional<Sample> sample() = 0;
  /// Makes it give the rows that belong to the stretch `wanted` of the file's bytes.
  virtual void begin(Range wanted, FileNotices& notices) = 0;
  /// As `Feed::next`.
  virtual bool next(std::unique_ptr<Piece>& piece) = 0;
  /// How many of the file's bytes it has come through.
  virtual std::uint64_t position() const = 0;
};

bool is_parquet(const DataFile& file, const TextOptions& options, ByteSource& bytes);

}  // namespace shoal
