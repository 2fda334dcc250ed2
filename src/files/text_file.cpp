#include "files/text_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/messages.h"
#include "base/text.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

std::string_view view(const Buffer<char>& text) { return {text.data(), text.size()}; }

void drop_start(Buffer<char>& text, std::size_t bytes) {
  if (bytes == 0) return;
  std::copy(text.begin() + bytes, text.end(), text.begin());
  text.resize(text.size() - bytes);
}

/// Returns what kind of file this is, if its first bytes show that it is not text.
std::optional<std::string> foreign_format(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kMagic = {{
      {"PAR1\x15", "Parquet, but compressed or in a pipe"},
      {"PK\x03\x04", "a zip archive or a workbook"},
      {"\xd0\xcf\x11\xe0", "an old workbook"},
      {"\3757zXZ", "compressed with xz"},
      {"BZh91AY", "compressed with bzip2"},
      {"ARROW1\0"sv, "Arrow's own format"},
      {"Obj\x01", "Avro"},
  }};
  for (const auto& [magic, format] : kMagic) {
    if (start.starts_with(magic)) return std::string(format);
  }
  const std::size_t nul = start.substr(0, 4096).find('\0');
  if (nul == std::string_view::npos) return std::nullopt;
  return fmt::format("binary, or is text with a NUL byte in line {}",
                     1 + std::count(start.begin(), start.begin() + nul, '\n'));
}

}  // namespace

TextFile::TextFile(std::unique_ptr<ByteSource> bytes, const std::string& name, const TextOptions& options)
    : name_(name), input_(std::move(bytes), name) {
  rest_.resize(kChunkBytes);
  rest_.resize(input_.read(rest_));
  ended_ = rest_.size() < kChunkBytes;
  encoding_ = options.encoding.empty() ? detect_wide_encoding(start()) : options.encoding;
  if (!encoding_.empty()) {
    decoder_.emplace(encoding_);
    decode(rest_, 0);
  }
  if (start().starts_with(kByteOrderMark)) mark_bytes_ = kByteOrderMark.size();
  drop_start(rest_, mark_bytes_);
  if (const auto format = foreign_format(start())) {
    throw InputError(
        fmt::format("{}: the file is {}. Shoal reads Parquet, and text such as CSV, JSON Lines and libsvm, which may "
                    "be gzip or zstd.",
                    name_, *format));
  }
  // A line feed may still be inside a cell.
  lacks_line_feeds_ = kernels::count_byte(start(), '\r') > kernels::count_byte(start(), '\n') &&
                      start().find("\r\n") == std::string_view::npos;
  finish_lines(rest_, 0);
  skip_lines(options.skip_lines.value_or(0));
}

void TextFile::skip_lines(int count) {
  std::size_t at = 0;
  while (line_ <= static_cast<std::uint64_t>(count)) {
    if (const std::size_t end = start().find('\n', at); end != std::string_view::npos) {
      at = end + 1;
      ++line_;
      continue;
    }
    drop_start(rest_, std::exchange(at, 0));
    if (!look_further(cut_at_line)) return;
  }
  drop_start(rest_, at);
}

void TextFile::check_length(std::string_view text, std::size_t whole) const {
  if (text.size() - whole <= kLongestRecord && text.size() <= 3 * kLongestRecord) return;
  const std::uint64_t line = line_ + kernels::count_byte(text.substr(0, whole), '\n');
  if (text.size() - whole <= kLongestRecord)
    throw InputError(fmt::format("{}:{}: no row has come so far.", name_, line));
  throw_too_long(name_, line);
}

void TextFile::throw_too_long(const std::string& name, std::uint64_t line) {
  throw InputError(
      fmt::format("{}:{}: the row is longer than {} MiB. Does a cell start with a quote that is never closed?", name,
                  line, kLongestRecord >> 20U));
}

bool TextFile::look_further(const Cutter& cut) {
  if (ended_) return false;
  const std::size_t whole = cut(start());
  check_length(start(), whole);
  for (const std::size_t goal = std::min(2 * rest_.size(), whole + kLongestRecord); !ended_ && rest_.size() <= goal;)
    extend(rest_);
  return true;
}

void TextFile::restrict_to(Range bytes) {
  const std::uint64_t begin = input_.line_start_from(bytes.begin);
  const std::uint64_t end = input_.line_start_from(bytes.end);
  input_.restrict_to({std::max<std::uint64_t>(begin, mark_bytes_), std::max<std::uint64_t>(end, mark_bytes_)});
  rest_.resize(0);
  line_ = begin == 0 ? 1 : 2;
  ended_ = false;
}

void TextFile::extend(Buffer<char>& text) {
  const std::size_t before = text.size();
  text.resize(before + kChunkBytes);
  const std::size_t added = input_.read({text.data() + before, kChunkBytes});
  text.resize(before + added);
  ended_ = added < kChunkBytes;
  if (decoder_) decode(text, before);
  finish_lines(text, before);
}

void TextFile::decode(Buffer<char>& text, std::size_t from) {
  const std::string bytes(view(text).substr(from));
  text.resize(from);
  if (decoder_->add(bytes, ended_, text)) return;
  throw InputError(format_message("{}:{}: the text is not {}. See {--encoding}.", name_,
                                  line_ + kernels::count_byte(view(text), '\n'), printable(encoding_)));
}

void TextFile::finish_lines(Buffer<char>& text, std::size_t from) const {
  if (lacks_line_feeds_) std::replace(text.begin() + from, text.end(), '\r', '\n');
  if (!ended_) return;
  // DOS ends a file with Ctrl-Z.
  if (view(text).ends_with("\n\x1a")) text.resize(text.size() - 1);
  if (!text.empty() && !view(text).ends_with('\n')) text.append("\n"sv);
}

bool TextFile::next(TextChunk& chunk, const Cutter& cut) {
  constexpr std::size_t kLongBytes = 4 * kChunkBytes;
  has_begun_ = true;
  Buffer<char>& text = chunk.text;
  // The memory that a long row took is given back, and the row is not held twice.
  if (text.capacity() > kLongBytes) text = {};
  text.resize(0);
  rest_.size() > kLongBytes ? std::swap(text, rest_) : text.append(rest_);
  if (!ended_ && text.size() < kChunkBytes / 2) extend(text);
  std::size_t length = 0;
  while (!ended_ && (length = cut(view(text))) == 0) {
    check_length(view(text), 0);
    extend(text);
  }
  if (ended_) length = text.size();
  rest_.resize(0);
  rest_.append(view(text).substr(length));
  text.resize(length);
  chunk.first_line = line_;
  line_ += kernels::count_byte(view(text), '\n');
  return length > 0;
}

}  // namespace shoal
