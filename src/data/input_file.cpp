#include "data/input_file.h"

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstring>

#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kFetchBytes = 256 << 10;

bool starts_gzip(std::span<const char> bytes) {
  return std::string_view(bytes.data(), bytes.size()).starts_with("\x1f\x8b");
}

}  // namespace

struct InputFile::Inflater {
  inflate_state state{};
  bool in_member = false;
};

InputFile::InputFile(const fs::path& path) : file_(File::open(path)), storage_(kFetchBytes, '\0') {
  fetch();
  if (starts_gzip(pending_)) inflater_ = std::make_unique<Inflater>();
}

InputFile::~InputFile() = default;

bool InputFile::fetch() {
  const std::size_t kept = pending_.size();
  if (kept > 0) std::memmove(storage_.data(), pending_.data(), kept);
  const std::size_t added = file_.read(std::span(storage_).subspan(kept));
  fetched_ += added;
  pending_ = std::span(storage_).first(kept + added);
  return !pending_.empty();
}

std::size_t InputFile::read(std::span<char> buffer) {
  if (inflater_) return inflate(buffer);
  buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), end_ - position()));
  const std::size_t held = std::min(pending_.size(), buffer.size());
  std::copy_n(pending_.begin(), held, buffer.begin());
  pending_ = pending_.subspan(held);
  const std::size_t added = file_.read(buffer.subspan(held));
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
  file_.seek(bytes.begin);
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
    throw InputError(fmt::format("{}: the gzip file is damaged: other bytes follow its data.", shown(file_.name())));
  }
  isal_inflate_init(&inflater_->state);
  inflater_->state.crc_flag = ISAL_GZIP;
  return true;
}

std::size_t InputFile::inflate(std::span<char> buffer) {
  inflate_state& state = inflater_->state;
  std::size_t done = 0;
  while (done < buffer.size()) {
    if (!inflater_->in_member && !begin_member()) break;
    const bool starved = pending_.empty() && !fetch();
    state.next_in = reinterpret_cast<std::uint8_t*>(pending_.data());
    state.avail_in = static_cast<std::uint32_t>(pending_.size());
    state.next_out = reinterpret_cast<std::uint8_t*>(buffer.data() + done);
    state.avail_out = static_cast<std::uint32_t>(buffer.size() - done);
    if (isal_inflate(&state) < 0) {
      throw InputError(fmt::format("{}: the gzip file is damaged.", shown(file_.name())));
    }
    pending_ = pending_.last(state.avail_in);
    done = buffer.size() - state.avail_out;
    inflater_->in_member = state.block_state != ISAL_BLOCK_FINISH;
    if (inflater_->in_member && starved && state.avail_out > 0) {
      throw InputError(fmt::format("{}: the gzip file is cut off after {} bytes. Was it copied whole?",
                                   shown(file_.name()), fetched_));
    }
  }
  return done;
}

}  // namespace shoal
