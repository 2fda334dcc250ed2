#include "files/text_format.h"

#include "files/delimited.h"
#include "files/json_lines.h"
#include "files/libsvm.h"

namespace shoal {
namespace {

std::unique_ptr<TextFormat> try_format(const TextFile& file, const Hints& hints) {
  const std::string& named = hints.options.format;
  const bool may_guess = named.empty() && !hints.options.separator;
  if (named == "jsonl" || (may_guess && looks_like_json(file.start()))) return json_lines_format(file, hints);
  if (named.starts_with("libsvm") || (may_guess && looks_like_libsvm(file.start()))) return libsvm_format(file, hints);
  return delimited_format(file, hints);
}

}  // namespace

std::unique_ptr<TextFormat> find_format(TextFile& file, const Hints& hints) {
  while (true) {
    std::unique_ptr<TextFormat> format = try_format(file, hints);
    if (format->sample.rows() > 0 || !file.look_further([&](std::string_view text) { return format->cut(text); }))
      return format;
  }
}

TextChunk first_chunk(const TextFile& file, const TextFile::Cutter& cut) {
  TextChunk chunk{.first_line = file.line()};
  chunk.text.append(file.has_ended() ? file.start() : file.start().substr(0, cut(file.start())));
  mend_text(chunk.text);
  return chunk;
}

void LineRecords::reset(TextChunk& chunk) {
  rest_ = {chunk.text.data(), chunk.text.size()};
  line_ = chunk.first_line - 1;
}

bool LineRecords::next() {
  for (text_ = {}; text_.empty() && !rest_.empty(); ++line_) {
    const std::size_t end = rest_.find('\n');
    text_ = trim(rest_.substr(0, end));
    if (is_comment(text_)) text_ = {};
    rest_.remove_prefix(end + 1);
  }
  return !text_.empty();
}

}  // namespace shoal
