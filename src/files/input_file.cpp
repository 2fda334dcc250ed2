#include "files/input_file.h"

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cstring>

#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kFetchBytes = 256 << 10;

bool starts_gzip(std::span<const char> bytes) {
  return std::string_view(bytes.data(), bytes.size()).starts_with("\x1f\x8b");
}

/// The first frame may be one to skip, as pzstd writes.
bool starts_zstd(std::span<const char> bytes) {
  const std::string_view start(bytes.data(), bytes.size());
  return start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("\x50\x2a\x4d\x18");
}

}  // namespace

/// ISA-L's state while it decompresses a gzip file.
struct InputFile::GzipState {
  inflate_state state{};
  bool in_member = false;
};

/// The zstd library's state while it decompresses a file.
struct InputFile::ZstdState {
  std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> stream{ZSTD_createDStream(), ZSTD_freeDStream};
  bool in_frame = false;
};

InputFile::InputFile(std::unique_ptr<ByteSource> bytes, std::string name)
    : bytes_(std::move(bytes)), name_(std::move(name)), storage_(kFetchBytes, '\0') {
  fetch();
  if (starts_gzip(pending_)) gzip_ = std::make_unique<GzipState>();
  if (starts_zstd(pending_)) zstd_ = std::make_unique<ZstdState>();
  // Files made with --long need a larger window than zstd allows by default.
  if (zstd_) {
    ZSTD_DCtx_setParameter(zstd_->stream.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
}

InputFile::~InputFile() = default;

bool InputFile::fetch() {
  const std::size_t kept = pending_.size();
  if (kept > 0) std::memmove(storage_.data(), pending_.data(), kept);
  const std::size_t added = bytes_->read_at(fetched_, std::span(storage_).subspan(kept));
  fetched_ += added;
  pending_ = std::span(storage_).first(kept + added);
  return !pending_.empty();
}

std::size_t InputFile::read(std::span<char> buffer) {
  if (gzip_) return read_gzip(buffer);
  if (zstd_) return read_zstd(buffer);
  buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), end_ - position()));
  const std::size_t held = std::min(pending_.size(), buffer.size());
  std::copy_n(pending_.begin(), held, buffer.begin());
  pending_ = pending_.subspan(held);
  const std::size_t added = bytes_->read_at(fetched_, buffer.subspan(held));
  fetched_ += added;
  return held + added;
}

std::uint64_t InputFile::line_start_from(std::uint64_t position) {
  if (position == 0) return 0;
  restrict_to({position - 1, UINT64_MAX});
  for (; fetch(); pending_ = {}) {
    const auto found = std::find(pending_.begin(), pending_.end(), '\n');
    if (found != pending_.end()) return this->position() + static_cast<std::uint64_t>(found - pending_.begin()) + 1;
  }
  return fetched_;
}

void InputFile::restrict_to(Range bytes) {
  pending_ = {};
  fetched_ = bytes.begin;
  end_ = bytes.end;
}

bool InputFile::begin_member() {
  // Tapes and some archivers pad a file with zeros.
  do {
    while (!pending_.empty() && pending_[0] == '\0') pending_ = pending_.subspan(1);
    // ISA-L wants a member's whole header at once.
    if (pending_.size() < kFetchBytes / 2 && !fetch()) return false;
  } while (pending_[0] == '\0');
  if (!starts_gzip(pending_)) {
    throw InputError(fmt::format("{}: the gzip file is damaged: other bytes follow its data.", name_));
  }
  isal_inflate_init(&gzip_->state);
  gzip_->state.crc_flag = ISAL_GZIP;
  return true;
}

std::size_t InputFile::read_gzip(std::span<char> buffer) {
  inflate_state& state = gzip_->state;
  std::size_t done = 0;
  while (done < buffer.size()) {
    if (!gzip_->in_member && !begin_member()) break;
    const bool starved = pending_.empty() && !fetch();
    state.next_in = reinterpret_cast<std::uint8_t*>(pending_.data());
    state.avail_in = static_cast<std::uint32_t>(pending_.size());
    state.next_out = reinterpret_cast<std::uint8_t*>(buffer.data() + done);
    state.avail_out = static_cast<std::uint32_t>(buffer.size() - done);
    if (isal_inflate(&state) < 0) {
      throw InputError(fmt::format("{}: the gzip file is damaged.", name_));
    }
    pending_ = pending_.last(state.avail_in);
    done = buffer.size() - state.avail_out;
    gzip_->in_member = state.block_state != ISAL_BLOCK_FINISH;
    if (gzip_->in_member && starved && state.avail_out > 0) throw_cut_off("gzip");
  }
  return done;
}

std::size_t InputFile::read_zstd(std::span<char> buffer) {
  ZSTD_outBuffer output{buffer.data(), buffer.size(), 0};
  while (output.pos < output.size) {
    const bool starved = pending_.empty() && !fetch();
    if (starved && !zstd_->in_frame) break;
    ZSTD_inBuffer input{pending_.data(), pending_.size(), 0};
    const std::size_t wanted = ZSTD_decompressStream(zstd_->stream.get(), &output, &input);
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_memory_allocation) {
      throw Error(fmt::format(
          "{}: there is no memory for the window of this zstd file. Unpack it first, or pack it without --long.",
          name_));
    }
    if (ZSTD_isError(wanted) != 0)
      throw InputError(fmt::format("{}: the zstd file is damaged: {}.", name_, ZSTD_getErrorName(wanted)));
    pending_ = pending_.subspan(input.pos);
    zstd_->in_frame = wanted != 0;
    if (zstd_->in_frame && starved && output.pos < output.size) throw_cut_off("zstd");
  }
  return output.pos;
}

void InputFile::throw_cut_off(std::string_view kind) const {
  throw InputError(
      fmt::format("{}: the {} file is cut off after {} bytes. Was it copied whole?", name_, kind, fetched_));
}

}  // namespace shoal
