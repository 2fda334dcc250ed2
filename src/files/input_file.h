#pragma once

#include <memory>
#include <span>

#include "base/range.h"
#include "files/data_file.h"

namespace shoal {

/// The bytes of a file, decompressed if it is gzip or zstd, whatever its name.
class InputFile {
 public:
  InputFile(std::unique_ptr<ByteSource> bytes, std::string name);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Fills `buffer`, short of the end. Returns the bytes read.
  std::size_t read(std::span<char> buffer);
  bool is_compressed() const { return gzip_ || zstd_; }
  /// For a file that is not compressed: the start of the first line that starts at or after `position`, or the end.
  std::uint64_t line_start_from(std::uint64_t position);
  /// For such a file: from now on, `bytes` are all that there is to read.
  void restrict_to(Range bytes);
  /// How much of the file on disk has been used.
  std::uint64_t position() const { return fetched_ - pending_.size(); }

 private:
  struct GzipState;
  struct ZstdState;

  /// Tops up `pending_`. False if it stays empty.
  bool fetch();
  std::size_t read_gzip(std::span<char> buffer);
  /// False at the end of the file.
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
