#include "files/output_file.h"

#include <isa-l/igzip_lib.h>

#include <memory>
#include <vector>

#include "base/atomic_files.h"
#include "base/messages.h"
#include "shoal/error.h"

namespace shoal {
namespace {

File open_output(const std::string& path, std::optional<StagedPath>& staged) {
  if (path.empty()) throw InputError(format_message("{--out}: the file's name is empty."));
  if (path == "-" || path == "/dev/stdout") return File::standard_output();
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) return File::create(path, path);
  return File::create(staged.emplace(path).path(), path);
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : gzip_(path.ends_with(".gz")), file_(open_output(path, staged_)) {}

void OutputFile::encode(std::string& piece) const {
  if (!gzip_) return;
  // Each piece is a gzip member of its own. Readers join them.
  std::string member(piece.size() + piece.size() / 64 + 1024, '\0');
  std::vector<std::uint8_t> scratch(ISAL_DEF_LVL1_DEFAULT);
  const auto stream = std::make_unique<isal_zstream>();
  isal_deflate_stateless_init(stream.get());
  stream->gzip_flag = IGZIP_GZIP;
  stream->end_of_stream = 1;
  stream->level = 1;
  stream->level_buf = scratch.data();
  stream->level_buf_size = static_cast<std::uint32_t>(scratch.size());
  stream->next_in = reinterpret_cast<std::uint8_t*>(piece.data());
  stream->avail_in = static_cast<std::uint32_t>(piece.size());
  stream->next_out = reinterpret_cast<std::uint8_t*>(member.data());
  stream->avail_out = static_cast<std::uint32_t>(member.size());
  if (isal_deflate_stateless(stream.get()) != COMP_OK) throw Error(shown(file_.name()) + ": cannot compress.");
  member.resize(stream->total_out);
  piece = std::move(member);
}

void OutputFile::commit() {
  if (!staged_) return;
  file_.sync();
  staged_->commit();
}

}  // namespace shoal
