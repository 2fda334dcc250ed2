#pragma once

#include "files/file_source.h"
#include "files/keyed_format.h"
#include "files/text_reader.h"

namespace shoal {

/// Reads a text that is still being written, some whole records at a time, with the layout that its start shows.
class GrowingText {
 public:
  /// A stream is read so many bytes at a time, unless a record is longer.
  static constexpr std::size_t kPartBytes = 4 << 20;
  /// `kind_of` looks at so many of the first bytes.
  static constexpr std::size_t kBytesForKind = 64 << 10;

  /// Says how a file or a pipe can be read before its end is known.
  enum class Kind : std::uint8_t {
    kLines,      ///< It is UTF-8 or its like, in which a line feed ends each record.
    kPacked,     ///< It is compressed or Parquet, so reading fails unless it is whole.
    kOtherText,  ///< Nothing in it tells whether it is whole.
  };
  static Kind kind_of(std::string_view first_bytes, const TextOptions& options);
  /// Returns the whole records among the first bytes of a text, as a file in memory.
  static DataFile start_of(const std::string& name, std::string_view first_bytes, Partitions partitions = {});

  /// It borrows the plan.
  GrowingText(const DataFile& start, const TextOptions& options, const ReadPlan& plan, const Context& context);

  /// Returns false if the start had nothing but blank lines and comments.
  bool has_layout() const { return reader_.has_layout(); }
  /// Returns the length of the whole records in `text`, which begins on `line`. Throws if the next record is too long.
  std::size_t whole_records(std::string_view text, std::uint64_t line) const;
  /// Encodes whole records that begin on `line`.
  void read(std::string_view records, std::uint64_t line, const ConsumerFactory& consumers, const Context& context);

 private:
  FileSource start_;
  const ReadPlan& plan_;
  Context silent_;
  CancellationToken cancellation_{silent_};  ///< Nothing waits for bytes that are in memory.
  UnknownNames unknown_names_;
  bool has_warned_of_names_ = false;
  TextReader reader_;
};

}  // namespace shoal
