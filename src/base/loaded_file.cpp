#include "base/loaded_file.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>

#include "base/hash.h"
#include "base/system.h"
#include "shoal/error.h"

namespace shoal {

/// Tells the SIGBUS handler the addresses of one mapped file. The handler walks the list of these entries, so they are
/// reused and never freed.
struct MappedRange {
  std::atomic<bool> is_taken = true;
  std::atomic<const char*> begin = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_faulted = false;
  MappedRange* next = nullptr;
};

namespace {

// A process has one handler for a signal, so these two are the process's too.
std::atomic<MappedRange*> mapped_ranges = nullptr;
struct sigaction earlier_bus_action {};

/// The system sends SIGBUS to a thread that reads past the end of a mapped file. Zeros take the place of such a file,
/// and the thread goes on. Any other SIGBUS is left to whoever handled it before.
extern "C" void replace_shortened_file(int number, siginfo_t* facts, void* /*context*/) {
  const bool is_fault = facts->si_code > 0;
  const auto address = reinterpret_cast<std::uintptr_t>(facts->si_addr);
  for (MappedRange* range = mapped_ranges; is_fault && range != nullptr; range = range->next) {
    const char* begin = range->begin;
    if (begin == nullptr || address - reinterpret_cast<std::uintptr_t>(begin) >= range->size) continue;
    range->has_faulted = true;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(const_cast<char*>(begin), range->size, PROT_READ, kFlags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(number, &earlier_bus_action, nullptr);
  // A fault comes again by itself when the handler returns.
  if (!is_fault) static_cast<void>(std::raise(number));
}

MappedRange& take_mapped_range() {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action {};
    action.sa_sigaction = replace_shortened_file;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, &earlier_bus_action);
  }();
  for (MappedRange* range = mapped_ranges; range != nullptr; range = range->next) {
    if (!range->is_taken.exchange(true)) return *range;
  }
  auto* range = new MappedRange{.next = mapped_ranges};
  while (!mapped_ranges.compare_exchange_weak(range->next, range)) {
  }
  return *range;
}

}  // namespace

/// Maps a file, registers it with the SIGBUS handler, and remembers enough to tell whether the file has changed.
class LoadedFile::Mapping {
 public:
  Mapping(File file, std::optional<std::uint64_t> checksum)
      : file_(std::move(file)),
        checksum_(checksum),
        modified_(file_.modified()),
        mapped_(file_),
        range_(take_mapped_range()) {
    range_.has_faulted = false;
    range_.size = bytes().size();
    range_.begin = bytes().data();
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  ~Mapping() {
    range_.begin = nullptr;
    range_.is_taken = false;
  }

  std::string_view bytes() const { return mapped_.bytes(); }

  void throw_if_changed() {
    if (const std::int64_t modified = file_.modified(); modified != modified_ && !has_changed_) {
      if (file_.size() == bytes().size() && checksum_ && *checksum_ == hash_bytes(bytes())) {
        modified_ = modified;
      } else {
        has_changed_ = true;
      }
    }
    if (!has_changed_ && !range_.has_faulted) return;
    throw Error(
        fmt::format("{}: the file was written over while its model was in use. Load the model again. To replace a "
                    "model that is in use, rename the new folder into its place instead of copying over it.",
                    shown(file_.name())));
  }

 private:
  File file_;
  std::optional<std::uint64_t> checksum_;
  std::atomic<std::int64_t> modified_;
  std::atomic<bool> has_changed_ = false;
  MappedFile mapped_;
  MappedRange& range_;
};

LoadedFile::LoadedFile(const fs::path& path, LoadMode loading, std::optional<std::uint64_t> checksum) : path_(path) {
  File file = File::open(path);
  if (loading != LoadMode::kCopy) {
    mapping_ = std::make_unique<Mapping>(std::move(file), checksum);
    return;
  }
  copy_.resize(file.size());
  copy_.resize(file.read(copy_));
}

LoadedFile::~LoadedFile() = default;

std::string_view LoadedFile::bytes() const {
  return mapping_ ? mapping_->bytes() : std::string_view(copy_.data(), copy_.size());
}

void LoadedFile::drop_resident_pages() const {
  if (mapping_) os::drop_resident_pages(bytes().data(), bytes().size());
}

void LoadedFile::throw_if_changed() const {
  if (mapping_) mapping_->throw_if_changed();
}

}  // namespace shoal
