#include "files/data_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/text.h"
#include "base/url.h"

namespace shoal {

/// Reads standard input or a named pipe, and keeps the first bytes so that they can be read again after sampling.
class Pipe {
 public:
  Pipe(const std::string& path, double timeout) : file_(File::open_pipe(path)), timeout_(timeout) {}

  std::string name() const { return shown(file_.name()); }

  std::size_t read_at(std::uint64_t position, std::span<char> buffer, bool keeps, CancellationToken& cancellation) {
    std::size_t done = position < kept_.size() ? kept_.copy(buffer.data(), buffer.size(), position) : 0;
    if (done < buffer.size() && position + done != taken_)
      throw InputError(name() + ": a pipe can be read only once. Save the data to a file first.");
    for (double deadline = now() + timeout_; done < buffer.size() && !ended_;) {
      cancellation.throw_if_stopped();
      const std::optional<std::size_t> count = file_.read_some(buffer.subspan(done), 0.1);
      if (!count && now() > deadline)
        throw Error(format_message("{}: nothing came for {} s. See {--timeout}.", name(), timeout_));
      if (!count) continue;
      if (keeps && kept_.size() == taken_) kept_.append(buffer.data() + done, *count);
      ended_ = *count == 0;
      done += *count;
      taken_ += *count;
      deadline = now() + timeout_;
    }
    return done;
  }

 private:
  File file_;
  double timeout_;
  std::string kept_;
  std::uint64_t taken_ = 0;
  bool ended_ = false;
};

namespace {

[[noreturn]] void throw_changed(const DataFile& file, std::uint64_t size) {
  const std::string change = size < file.size
                                 ? fmt::format("shrank from {} to {} bytes", with_commas(file.size), with_commas(size))
                                 : "was rewritten";
  throw InputError(
      fmt::format("{}: the file {} while it was being read. Run again once nothing writes to it.", file.name, change));
}

std::uint64_t hash_bytes_before(const File& file, std::uint64_t end) {
  std::string bytes(std::min<std::uint64_t>(end, 1024), '\0');
  bytes.resize(file.read_at(end - bytes.size(), bytes));
  return hash_bytes(bytes);
}

std::uint64_t hash_spread_bytes(const File& file, std::uint64_t size) {
  constexpr std::uint64_t kStretches = 8;
  constexpr std::uint64_t kStretchBytes = 4096;
  const std::uint64_t step = std::max(size / kStretches + 1, kStretchBytes);
  std::uint64_t hash = 0;
  for (std::uint64_t at = 0; at < size; at += step) {
    std::string bytes(std::min(size - at, kStretchBytes), '\0');
    bytes.resize(file.read_at(at, bytes));
    hash = 31 * hash + hash_bytes(bytes);
  }
  return hash;
}

/// Reads a local file, and checks after each read that the file has not been rewritten.
class LocalFileSource final : public ByteSource {
 public:
  explicit LocalFileSource(const DataFile& file) : listed_(file), file_(File::open(file.place.root)) {}

  std::size_t read_at(std::uint64_t position, std::span<char> buffer) override {
    const std::size_t count = file_.read_at(position, buffer);
    // Checking afterwards keeps any byte of a changed file from being parsed.
    check_unchanged();
    return count;
  }

  void check_unchanged() const override {
    if (!listed_.stamp) return;
    const std::int64_t modified = file_.modified();
    const std::uint64_t size = file_.size();
    if (size == listed_.size && modified == listed_.stamp->modified) return;
    // A file that has grown, or has only been touched, still has the bytes that it had.
    const bool is_intact = size >= listed_.size &&
                           hash_bytes_before(file_, listed_.size) == listed_.stamp->last_bytes &&
                           (size > listed_.size || hash_spread_bytes(file_, size) == listed_.stamp->spread_bytes);
    if (!is_intact) throw_changed(listed_, size);
  }

 private:
  const DataFile& listed_;
  File file_;
};

/// Reads a file whose bytes are in memory.
class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::string_view bytes) : bytes_(bytes) {}

  std::size_t read_at(std::uint64_t position, std::span<char> buffer) override {
    return position < bytes_.size() ? bytes_.copy(buffer.data(), buffer.size(), position) : 0;
  }

 private:
  std::string_view bytes_;
};

/// Reads a pipe as a `ByteSource`, for one pass over its bytes.
class PipeSource final : public ByteSource {
 public:
  PipeSource(Pipe& pipe, bool keeps, CancellationToken& cancellation)
      : pipe_(pipe), keeps_(keeps), cancellation_(cancellation) {}

  std::size_t read_at(std::uint64_t position, std::span<char> buffer) override {
    // The first bytes are looked at more than once.
    return pipe_.read_at(position, buffer, keeps_ || position == 0, cancellation_);
  }

 private:
  Pipe& pipe_;
  bool keeps_;
  CancellationToken& cancellation_;
};

/// Reads a file in an object store through a buffer. Each request takes long to begin, so the requests grow as the
/// reading goes on.
class RemoteFileSource final : public ByteSource {
 public:
  explicit RemoteFileSource(const DataFile& file) : file_(file), open_(file.open_in_arrow()) {}

  std::size_t read_at(std::uint64_t position, std::span<char> buffer) override {
    constexpr std::size_t kLargestRequest = 8 << 20;
    std::size_t done = 0;
    for (std::uint64_t at = position; done < buffer.size() && at < file_.size; at = position + done) {
      if (at < start_ || at >= start_ + held_.size()) {
        const std::size_t wanted = std::max(buffer.size() - done, std::min(2 * held_.size(), kLargestRequest));
        held_.resize(std::min<std::uint64_t>(wanted, file_.size - at));
        start_ = at;
        file_.call_arrow([&](ArrowLibrary& /*library*/) { open_->read_at(at, held_); });
      }
      done += held_.copy(buffer.data() + done, buffer.size() - done, at - start_);
    }
    return done;
  }

 private:
  const DataFile& file_;
  std::unique_ptr<ArrowLibrary::OpenFile> open_;
  std::string held_;
  std::uint64_t start_ = 0;
};

}  // namespace

DataFile DataFile::of_path(const std::string& path) {
  const File file = File::open(path);
  // The size comes first, so that a log that grows in between does not seem rewritten later.
  const std::uint64_t size = file.size();
  const Stamp stamp{file.modified(), hash_bytes_before(file, size), hash_spread_bytes(file, size)};
  return {.place = {path}, .name = shown(path), .size = size, .stamp = stamp};
}

DataFile DataFile::of_pipe(const std::string& path, double timeout) {
  auto pipe = std::make_shared<Pipe>(path, timeout);
  return {.place = {path}, .name = pipe->name(), .size = 1, .pipe = pipe};
}

DataFile DataFile::of_bytes(std::string name, std::string bytes) {
  return {
      .name = std::move(name), .size = bytes.size(), .bytes = std::make_shared<const std::string>(std::move(bytes))};
}

bool DataFile::is_remote() const { return is_url(place.root); }

void DataFile::call_arrow(const std::function<void(ArrowLibrary&)>& call) const {
  ArrowLibrary& library = arrow_library(name);
  try {
    call(library);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::runtime_error& error) {
    std::string cause = error.what();
    for (std::size_t at = 0; is_remote() && (at = cause.find(place.root, at)) != std::string::npos; ++at)
      cause.replace(at, place.root.size(), without_secrets(place.root));
    throw InputError(fmt::format("{}: cannot be read: {}", name, printable(cause.substr(0, cause.find('\n')))));
  }
}

std::unique_ptr<ArrowLibrary::OpenFile> DataFile::open_in_arrow() const {
  std::unique_ptr<ArrowLibrary::OpenFile> file;
  call_arrow([&](ArrowLibrary& library) {
    file = library.open(is_remote() ? place : ArrowLibrary::Location{fs::absolute(place.root)});
  });
  return file;
}

void check_remote_sizes(const std::vector<DataFile>& files) {
  std::map<std::string, std::map<std::string, std::uint64_t>> sizes;
  for (const DataFile& file : files) {
    if (file.pipe || !file.is_remote()) continue;
    if (!sizes.contains(file.place.root)) {
      file.call_arrow([&, &own = sizes[file.place.root]](ArrowLibrary& library) {
        for (const ArrowLibrary::Entry& entry : library.list(file.place)) own[entry.path] = entry.size;
      });
    }
    const auto& present = sizes[file.place.root];
    if (const auto size = present.find(file.place.path); size != present.end() && size->second != file.size)
      throw_changed(file, size->second);
  }
}

std::unique_ptr<ByteSource> ByteSource::open(const DataFile& file, bool last_time, CancellationToken& cancellation) {
  if (file.bytes) return std::make_unique<MemorySource>(*file.bytes);
  if (file.pipe) return std::make_unique<PipeSource>(*file.pipe, !last_time, cancellation);
  if (file.is_remote()) return std::make_unique<RemoteFileSource>(file);
  return std::make_unique<LocalFileSource>(file);
}

}  // namespace shoal
