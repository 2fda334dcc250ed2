#include "files/text_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "base/utf8.h"
#include "files/delimited.h"
#include "files/json_lines.h"
#include "files/libffm.h"
#include "files/libsvm.h"
#include "files/vowpal.h"

namespace shoal {
namespace {

/// Returns the text inside a Markdown fence near the start of a file, or else the whole start. The fence is an error
/// unless bad rows are skipped.
std::string_view inside_any_fence(const TextFile& file, const FormatHints& hints) {
  const std::string_view start = file.start();
  const std::vector<std::string_view> lines = first_lines_of(start);
  const auto fence = std::ranges::find_if(lines, is_code_fence);
  if (fence == lines.end() || hints.revision == kFirstRevision) return start;
  const std::string_view before(start.begin(), fence->begin());
  const std::string_view inside = start.substr(start.find('\n', before.size()) + 1);
  // Further down, it may be part of a cell.
  if (fence != lines.begin() && (before.find('"') != std::string_view::npos || !looks_like_json(inside))) return start;
  if (hints.options.skip_bad_rows) return inside;
  const auto line = file.line() + static_cast<std::uint64_t>(std::ranges::count(before, '\n'));
  throw InputError(fmt::format("{}:{}: {}", file.name(), line, kCodeFenceMessage));
}

std::string guess_format(std::string_view start, const FormatHints& hints) {
  if (hints.options.separator) return "csv";
  if (looks_like_json(start)) return "jsonl";
  if (looks_like_libsvm(start, hints)) return "libsvm";
  const bool had_no_names = hints.plan != nullptr && !hints.plan->schema.named;
  return hints.revision > kFirstRevision && !had_no_names && looks_like_vowpal_wabbit(start, hints) ? "vw" : "csv";
}

std::unique_ptr<TextFormat> try_format(TextFile& file, const FormatHints& hints) {
  const std::string_view start = inside_any_fence(file, hints);
  const std::string name = hints.options.format.empty() ? guess_format(start, hints) : hints.options.format;
  if (name == "jsonl") return json_lines_format(file, hints);
  if (name == "vw") return vowpal_wabbit_format(file, hints);
  if (!name.starts_with("lib")) return delimited_format(file, hints);
  // The first revision read libffm's entries by their position, as libsvm's are.
  const bool has_fields =
      hints.revision > kFirstRevision && !is_bag(hints) && (name == "libffm" || looks_like_libffm(start));
  return has_fields ? libffm_format(file, hints) : libsvm_format(file, hints);
}

}  // namespace

void warn_of_unused_names(const TextOptions& options, std::string_view format, const std::string& origin,
                          FileNotices& notices) {
  if (options.names.empty()) return;
  notices.add(Severity::kWarning, origin, format_message("{--names} does not rename the columns of {}.", format));
}

std::vector<std::string_view> first_lines_of(std::string_view start) {
  constexpr std::size_t kLines = 20;
  std::vector<std::string_view> lines;
  for (std::size_t end = 0; lines.size() < kLines && (end = start.find('\n')) != std::string_view::npos;
       start.remove_prefix(end + 1)) {
    if (const std::string_view line = trim(start.substr(0, end)); !line.empty() && !is_comment(line))
      lines.push_back(line);
  }
  return lines;
}

std::unique_ptr<TextFormat> find_format(TextFile& file, const FormatHints& hints) {
  while (true) {
    std::unique_ptr<TextFormat> format = try_format(file, hints);
    if (format->sample.rows() > 0 || !file.look_further([&](std::string_view text) { return format->cut(text); }))
      return format;
  }
}

TextChunk first_chunk(const TextFile& file, const TextFile::Cutter& cut) {
  TextChunk chunk{.first_line = file.line()};
  chunk.text.append(file.has_ended() ? file.start() : file.start().substr(0, cut(file.start())));
  repair_utf8(chunk.text);
  return chunk;
}

std::string sampled_cell(std::string_view cell) {
  constexpr std::size_t kLongest = 3 << 20;
  cell = trim(cell);
  if (cell.size() <= kLongest) return std::string(cell);
  std::size_t end = kLongest;
  while (utf8_length(cell.substr(end)) == 0 && end > 0) --end;
  return std::string(cell.substr(0, end)) + (cell.ends_with(']') ? "]" : "");
}

void LineReader::reset(TextChunk& chunk) {
  rest_ = {chunk.text.data(), chunk.text.size()};
  line_ = chunk.first_line - 1;
}

bool LineReader::next() {
  for (text_ = {}; text_.empty() && !rest_.empty(); ++line_) {
    const std::size_t end = rest_.find('\n');
    text_ = trim(rest_.substr(0, end));
    if (is_comment(text_)) text_ = {};
    rest_.remove_prefix(end + 1);
  }
  return !text_.empty();
}

}  // namespace shoal
