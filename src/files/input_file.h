#pragma once

#include <memory>
#include <span>

#include "base/range.h"
#include "files/data_file.h"

namespace shoal {

/// The bytes of a file, decompressed if it is gzip or zstd, whatever its name.
class InputFile {
 public:
  InputFile(std::unique_ptr<Bytes> bytes, std::string name);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Fills `buffer`, short of the end. Returns the bytes read.
  std::size_t read(std::span<char> buffer);
  bool is_compressed() const { return inflater_ || unpacker_; }
  /// For a file that is not compressed: the start of the first line that starts at or after `position`, or the end.
  std::uint64_t line_start_from(std::uint64_t position);
  /// For such a file: from now on, `bytes` are all that there is to read.
  void restrict_to(Range bytes);
  /// How much of the file on disk has been used.
  std::uint64_t position() const { return fetched_ - pending_.size(); }

 private:
  struct Inflater;
  struct Unpacker;

  /// Tops up `pending_`. False if it stays empty.
  bool fetch();
  std::size_t inflate(std::span<char> buffer);
  /// False at the end of the file.
  bool begin_member();
  std::size_t unpack(std::span<char> buffer);
  [[noreturn]] void throw_cut_off(std::string_view kind) const;

  std::unique_ptr<Bytes> bytes_;
  std::string name_;
  std::string storage_;
  std::span<char> pending_;
  std::uint64_t fetched_ = 0;
  std::uint64_t end_ = UINT64_MAX;
  std::unique_ptr<Inflater> inflater_;
  std::unique_ptr<Unpacker> unpacker_;
};

}  // namespace shoal
