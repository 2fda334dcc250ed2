#pragma once

#include <memory>
#include <span>

#include "base/range.h"
#include "files/data_file.h"

namespace shoal {

/// Reads the bytes of a file in order, and decompresses them if they are gzip or zstd, whatever the file's name.
class InputFile {
 public:
  InputFile(std::unique_ptr<ByteSource> bytes, std::string name);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Fills `buffer` unless the file ends first, and returns the number of bytes read.
  std::size_t read(std::span<char> buffer);
  bool is_compressed() const { return gzip_ || zstd_; }
  /// Returns the start of the first line that starts at or after `position`, or the file's end. The file must not be
  /// compressed.
  std::uint64_t line_start_from(std::uint64_t position);
  /// Makes `bytes` all that there is to read from now on. The file must not be compressed.
  void restrict_to(Range bytes);
  /// Returns how many bytes of the file on disk have been used.
  std::uint64_t position() const { return fetched_ - pending_.size(); }

 private:
  struct GzipState;
  struct ZstdState;

  /// Tops up `pending_`, and returns false if it stays empty.
  bool fetch();
  std::size_t read_gzip(std::span<char> buffer);
  /// Starts the next gzip member, or returns false at the end of the file.
  bool begin_member();
  std::size_t read_zstd(std::span<char> buffer);
  [[noreturn]] void throw_cut_off(std::string_view kind) const;

  std::unique_ptr<ByteSource> bytes_;
  std::string name_;
  std::string storage_;
  std::span<char> pending_;
  std::uint64_t fetched_ = 0;
  std::uint64_t end_ = UINT64_MAX;
  std::unique_ptr<GzipState> gzip_;
  std::unique_ptr<ZstdState> zstd_;
};

}  // namespace shoal
