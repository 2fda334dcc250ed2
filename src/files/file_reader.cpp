#include "files/file_reader.h"

#include "files/parquet_reader.h"
#include "files/text_reader.h"

namespace shoal {

bool is_parquet(const DataFile& file, const TextOptions& options, ByteSource& bytes) {
  if (file.pipe && options.format == "parquet") throw InputError(file.name + ": Parquet cannot be read from a pipe.");
  if (file.pipe || !options.format.empty()) return options.format == "parquet";
  std::string start(5, '\0');
  bytes.read_at(0, start);
  // A column of a text file may be named PAR1.
  return start.starts_with("PAR1") && static_cast<unsigned char>(start[4]) < ' ' && trim(start).size() == 5 &&
         start[4] != '\n';
}

std::unique_ptr<FileReader> FileReader::open(const DataFile& file, const FormatHints& hints,
                                             CancellationToken& cancellation) {
  std::unique_ptr<ByteSource> bytes = ByteSource::open(file, hints.plan != nullptr, cancellation);
  if (is_parquet(file, hints.options, *bytes)) return open_parquet(file, std::move(bytes), hints);
  return std::make_unique<TextReader>(file, std::move(bytes), hints);
}

}  // namespace shoal
