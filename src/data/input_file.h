#pragma once

#include <memory>
#include <span>

#include "base/file.h"
#include "base/range.h"

namespace shoal {

/// The bytes of a file, inflated if it is gzip, whatever its name.
class InputFile {
 public:
  explicit InputFile(const fs::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Fills `buffer`, short of the end. Returns the bytes read.
  std::size_t read(std::span<char> buffer);
  bool is_compressed() const { return inflater_ != nullptr; }
  /// For a file that is not compressed: the start of the first line that starts at or after `position`, or the end.
  std::uint64_t line_start_from(std::uint64_t position);
  /// For such a file: from now on, `bytes` are all that there is to read.
  void restrict_to(Range bytes);
  /// How much of the file on disk has been used.
  std::uint64_t position() const { return fetched_ - pending_.size(); }

 private:
  struct Inflater;

  /// Tops up `pending_`. False if it stays empty.
  bool fetch();
  std::size_t inflate(std::span<char> buffer);
  /// False at the end of the file.
  bool begin_member();

  File file_;
  std::string storage_;
  std::span<char> pending_;
  std::uint64_t fetched_ = 0;
  std::uint64_t end_ = UINT64_MAX;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace shoal
