#include "files/growing_text.h"

#include <fmt/format.h>

#include "base/report.h"
#include "files/record_scanner.h"
#include "files/separator.h"

namespace shoal {
namespace {

/// Hands out the pieces that a reader of text has.
class ReaderFeed final : public Feed {
 public:
  explicit ReaderFeed(TextReader& reader) : reader_(reader) {}
  bool next(std::unique_ptr<Piece>& piece) override { return reader_.next(piece); }

 private:
  TextReader& reader_;
};

}  // namespace

GrowingText::Kind GrowingText::kind_of(std::string_view first_bytes, const TextOptions& options) {
  first_bytes = first_bytes.substr(0, kBytesForKind);
  const DataFile file = DataFile::of_bytes({}, std::string(first_bytes));
  const Context silent;
  CancellationToken never(silent);
  std::unique_ptr<ByteSource> bytes = ByteSource::open(file, true, never);
  if (is_parquet(file, options, *bytes) || InputFile(std::move(bytes), {}).is_compressed()) return Kind::kPacked;
  // A pipe that is closed has been given a last line feed.
  const bool lacks_line_feeds =
      first_bytes.find('\n') >= first_bytes.size() - 1 && std::ranges::count(first_bytes, '\r') > 1;
  const bool is_encoded = !options.encoding.empty() || !detect_wide_encoding(first_bytes).empty();
  return lacks_line_feeds || is_encoded || options.skip_lines.value_or(0) > 0 ? Kind::kOtherText : Kind::kLines;
}

DataFile GrowingText::start_of(const std::string& name, std::string_view first_bytes, Partitions partitions) {
  // The separator is not known yet, but a cut within a quoted cell is to be avoided where it can be.
  std::size_t length = 0;
  for (const char separator : kSeparators) {
    // Most text has spaces, and a quote after one would seem to open a cell.
    if (separator == ' ') continue;
    const std::size_t own = shoal::whole_records(first_bytes, separator);
    if (own > 0 && (length == 0 || own < length)) length = own;
  }
  DataFile file = DataFile::of_bytes(name, std::string(first_bytes.substr(0, length)));
  file.partitions = std::move(partitions);
  return file;
}

GrowingText::GrowingText(const DataFile& start, const TextOptions& options, const ReadPlan& plan,
                         const Context& context)
    : start_(start.name, {start}, options),
      plan_(plan),
      reader_(start_.files()[0], ByteSource::open(start_.files()[0], true, cancellation_),
              {start_.options(), plan.schema.names(), &plan, plan.schema.revision, &unknown_names_}) {
  FileNotices notices;
  reader_.begin({0, start.size}, notices);
  notices.finish(context);
}

std::size_t GrowingText::whole_records(std::string_view text, std::uint64_t line) const {
  const std::size_t length = reader_.whole_records(text);
  if (length == 0 && text.size() >= TextFile::kLongestRecord) TextFile::throw_too_long(start_.name(), line);
  return length;
}

void GrowingText::read(std::string_view records, std::uint64_t line, const ConsumerFactory& consumers,
                       const Context& context) {
  if (line == 1 && records.starts_with(TextFile::kByteOrderMark))
    records.remove_prefix(TextFile::kByteOrderMark.size());
  reader_.replace_records(records, line);
  ReaderFeed feed(reader_);
  read_feed(start_, feed, plan_, consumers, context);
  if (has_warned_of_names_) return;
  for (const Message& warning : unknown_names_.warnings(start_.name()))
    warn(context, warning), has_warned_of_names_ = true;
}

}  // namespace shoal
