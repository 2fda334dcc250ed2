#include "data/text_file.h"

#include <fmt/format.h>

#include <array>

#include "data/encoder.h"
#include "data/record_scanner.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

std::string_view view(const Buffer<char>& text) { return {text.data(), text.size()}; }

/// What a file is, if its first bytes show that it is not delimited UTF-8 text.
std::optional<std::string_view> foreign_format(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kMagic = {{
      {"PAR1\x15", "Parquet"},
      {"PK\x03\x04", "a zip archive or a workbook"},
      {"\x28\xb5\x2f\xfd", "compressed with zstd"},
      {"\xfd"
       "7zXZ",
       "compressed with xz"},
      {"\xff\xfe", "UTF-16"},
      {"\xfe\xff", "UTF-16"},
  }};
  for (const auto& [magic, format] : kMagic) {
    if (start.starts_with(magic)) return format;
  }
  if (start.substr(0, 4096).find('\0') != std::string_view::npos) return "binary or UTF-16";
  const std::string_view first_line = trim(start.substr(0, start.find('\n')));
  if (first_line.starts_with("{\"") && first_line.ends_with('}')) return "JSON";
  if (first_line.find('\r') != std::string_view::npos) return "text whose lines end in a carriage return alone";
  return std::nullopt;
}

/// The separator that splits the first line, and on whose number of cells most of the next lines agree.
char guess_separator(std::string_view start) {
  constexpr int kRecords = 50;
  char best = ',';
  std::pair<int, std::size_t> best_score{0, 1};
  for (const char separator : "\t,;|"sv) {
    std::string text(start.substr(0, whole_records(start, separator)));
    RecordScanner scanner;
    scanner.reset(text, separator, 1);
    std::size_t width = 0;
    int agreeing = 0;
    try {
      for (int seen = 0; seen < kRecords && width != 1 && scanner.next(); ++seen) {
        if (scanner.is_blank()) continue;
        if (width == 0) width = scanner.cells().size();
        agreeing += scanner.cells().size() == width ? 1 : 0;
      }
    } catch (const CellError&) {
      // It is judged by the records before. If it is chosen, reading reports the fault.
    }
    if (width > 1 && std::pair(agreeing, width) > best_score) {
      best = separator;
      best_score = {agreeing, width};
    }
  }
  return best;
}

}  // namespace

TextFile::TextFile(const fs::path& path, std::optional<char> separator) : name_(shown(path)), input_(path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::size_t kGlance = 64 << 10;
  Buffer<char> start;
  extend(start);
  std::string_view text = view(start);
  if (text.starts_with(kByteOrderMark)) mark_bytes_ = kByteOrderMark.size();
  text.remove_prefix(mark_bytes_);
  if (const auto format = foreign_format(text)) {
    throw InputError(
        fmt::format("{}: the file is {}. Shoal reads CSV and TSV in UTF-8, plain or gzip.", name_, *format));
  }
  const std::size_t line_end = text.find('\n', kGlance);
  separator_ = separator ? *separator : guess_separator(line_end < text.size() ? text.substr(0, line_end + 1) : text);
  rest_.append(text);
}

void TextFile::restrict_to(Range bytes) {
  const std::uint64_t begin = input_.line_start_from(bytes.begin);
  const std::uint64_t end = input_.line_start_from(bytes.end);
  input_.restrict_to({std::max(begin, mark_bytes_), end});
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
  if (ended_ && !text.empty() && !view(text).ends_with('\n')) text.append("\n"sv);
}

bool TextFile::next(TextChunk& chunk) {
  Buffer<char>& text = chunk.text;
  text.resize(0);
  text.append(rest_);
  if (!ended_ && text.size() < kChunkBytes / 2) extend(text);
  std::size_t length = 0;
  while (!ended_ && (length = whole_records(view(text), separator_)) == 0) {
    if (text.size() > kLongestRecord) {
      throw InputError(
          fmt::format("{}:{}: the row is longer than {} MiB. Does a cell start with a quote that is never closed?",
                      name_, line_, kLongestRecord >> 20U));
    }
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
