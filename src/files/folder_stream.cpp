#include <fmt/format.h>

#include <deque>

#include "base/clock.h"
#include "base/report.h"
#include "files/followed_files.h"
#include "files/growing_text.h"
#include "files/path_names.h"
#include "files/stream.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

/// A file that has not changed for so long is *settled*: its writer is no longer in the middle of a burst.
constexpr double kSettledSeconds = 5;
/// After so long it is *final*: an end that is missing will not come. A writer with a buffer may pause within a line.
constexpr double kFinalSeconds = 3600;

std::string read_range(const File& file, Range bytes) {
  std::string text(bytes.size(), '\0');
  text.resize(file.read_at(bytes.begin, text));
  return text;
}

/// Follows the files of a folder in the order of their names. Plain text is read as its lines arrive, and any other
/// file once it is whole.
class FolderStream final : public DataStream {
 public:
  FolderStream(const fs::path& path, const TextOptions& options)
      : DataStream(options), name_(shown(path)), files_(path) {}

  std::string name() const override { return name_; }

  std::optional<std::uint64_t> next(const ReadPlan& plan, const ConsumerFactory& consumers,
                                    const Context& context) override {
    if (open_) files_.progress_of(open_->name) = open_->after;
    open_.reset();
    if (queue_.empty()) list(context);
    for (; !queue_.empty(); queue_.pop_front()) {
      const std::optional<Unused> unused = open_unused(queue_.front(), context);
      if (!unused) continue;
      if (unused->kind == GrowingText::Kind::kLines) {
        if (!read_lines(*unused, plan, consumers, context)) continue;
        // A file that keeps growing must not keep the others waiting.
        if (open_->has_all) queue_.pop_front();
      } else {
        queue_.pop_front();
        if (!read_whole(*unused, plan, consumers, context)) return std::nullopt;
      }
      return files_.progress_of(open_->name).rows;
    }
    return std::nullopt;
  }

  Json position(std::uint64_t used_rows) const override { return files_.to_json(open_ ? open_->name : "", used_rows); }

  bool restore(const Json& position) override {
    files_.restore(position);
    queue_.clear();
    open_.reset();
    return true;
  }

 private:
  /// A file that has unused bytes, as it is now.
  struct Unused {
    std::string name;
    File file;
    FileStatus status;
    GrowingText::Kind kind;
    bool is_final;
  };

  /// The part that was read last, and the progress of its file once all its rows are used.
  struct OpenPart {
    std::string name;
    FileProgress after;
    bool has_all = true;  ///< The part reaches as far as the file did.
  };

  /// The status that a file had when it was last seen to change.
  struct Change {
    FileStatus status;
    double at = 0;
    bool is_incomplete = false;  ///< Nothing more can be read from the file as it is.
    std::string fault{};         ///< This says why, until the user has been told.
  };

  void list(const Context& context) {
    // Listing a large folder takes a small share of the time.
    constexpr double kWaitForEachSecond = 10;
    const double began_at = now();
    if (began_at < list_at_) return;
    const std::vector<std::string> names = files_.find_unused(context);
    queue_.assign(names.begin(), names.end());
    std::erase_if(changes_, [&](const auto& entry) { return !std::ranges::binary_search(names, entry.first); });
    list_at_ = now() + kWaitForEachSecond * (now() - began_at);
  }

  /// Returns nothing if the file has to be waited for, or if it has gone or been replaced, which the next listing sorts
  /// out.
  std::optional<Unused> open_unused(const std::string& name, const Context& context) {
    const fs::path path = files_.path_of(name);
    const std::optional<FileStatus> status = FileStatus::of(path);
    const FileProgress& progress = files_.progress_of(name);
    if (!status || status->inode != progress.inode || status->size <= progress.start) return std::nullopt;
    Change& change = changes_[name];
    if (change.status != *status) change = {*status, now()};
    const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(status->modified);
    const double still = std::max(std::chrono::duration<double>(age).count(), now() - change.at);
    if (change.is_incomplete && still < kFinalSeconds) {
      if (still > kSettledSeconds && !change.fault.empty())
        warn(context, fmt::format("{} The run waits for the rest of the file.", std::exchange(change.fault, {})));
      return std::nullopt;
    }
    try {
      File file = File::open(path);
      if (FileStatus::of(path).value_or(FileStatus()).inode != status->inode || !progress.is_intact_in(path, *status))
        return std::nullopt;
      const std::string first_bytes =
          read_range(file, {0, std::min<std::uint64_t>(status->size, GrowingText::kBytesForKind)});
      const GrowingText::Kind kind = GrowingText::kind_of(first_bytes, options());
      if (kind == GrowingText::Kind::kOtherText && still < kSettledSeconds) return std::nullopt;
      return Unused{name, std::move(file), *status, kind, still >= kFinalSeconds};
    } catch (const NotFoundError&) {
      return std::nullopt;
    }
  }

  /// Returns up to `most` bytes from `start` on. The last line of a final file counts as ended.
  static std::string text_of(const Unused& unused, std::uint64_t start, std::size_t most) {
    std::string text = read_range(unused.file, {start, std::min(start + most, unused.status.size)});
    if (unused.is_final && start + text.size() == unused.status.size && !text.ends_with('\n')) text += '\n';
    return text;
  }

  DataFile start_of(const Unused& unused, std::size_t bytes) const {
    const fs::path path = files_.path_of(unused.name);
    DataFile start = GrowingText::start_of(shown(path), text_of(unused, 0, bytes), partitions_of(path));
    if (start.size > 0 || unused.status.size <= bytes) return start;
    start = GrowingText::start_of(shown(path), text_of(unused, 0, TextFile::kLongestRecord), partitions_of(path));
    if (start.size == 0 && unused.status.size >= TextFile::kLongestRecord) TextFile::throw_too_long(shown(path), 1);
    return start;
  }

  DataFile whole_file(const Unused& unused) const {
    DataFile file = DataFile::of_path(files_.path_of(unused.name));
    file.partitions = partitions_of(files_.path_of(unused.name));
    return file;
  }

  /// Runs `read` on a file that is not plain text, and returns whether it was complete and has not changed meanwhile.
  bool try_whole(const Unused& unused, const std::function<void(const FileSource&)>& read) {
    const auto is_unchanged = [&] { return FileStatus::of(files_.path_of(unused.name)) == unused.status; };
    bool is_complete = false;
    try {
      DataFile file = whole_file(unused);
      const FileSource source(file.name, {file}, options());
      check_is_complete(source);
      is_complete = true;
      read(source);
      return is_unchanged();
    } catch (const NotFoundError&) {
      return false;
    } catch (const InputError& error) {
      if ((is_complete || unused.is_final) && is_unchanged()) throw;
      changes_[unused.name].fault = error.what();
      return wait_for_more(unused);
    }
  }

  /// Passes over the file until it changes or is final, and returns false.
  bool wait_for_more(const Unused& unused) {
    changes_[unused.name].is_incomplete = true;
    return false;
  }

  bool read_whole(const Unused& unused, const ReadPlan& plan, const ConsumerFactory& consumers,
                  const Context& context) {
    std::uint64_t rows = 0;
    if (!try_whole(unused, [&](const FileSource& source) { rows = source.read(plan, consumers, context); }))
      return false;
    FileProgress& progress = files_.progress_of(unused.name);
    progress.note_read(unused.file, unused.status, unused.status.size);
    progress.is_used_up = false;
    open_ = {unused.name, progress};
    open_->after.rows = rows;
    open_->after.is_used_up = true;
    return true;
  }

  bool read_lines(const Unused& unused, const ReadPlan& plan, const ConsumerFactory& consumers,
                  const Context& context) {
    FileProgress& progress = files_.progress_of(unused.name);
    // The layout is judged anew until as much has arrived as a whole file is judged by.
    if (!text_ || !text_->has_layout() || text_name_ != unused.name || progress.start < TextFile::kChunkBytes) {
      text_.emplace(start_of(unused, TextFile::kChunkBytes), options(), plan,
                    progress.start == 0 ? context : without_messages(context));
      text_name_ = unused.name;
    }
    if (!text_->has_layout() && !unused.is_final) return wait_for_more(unused);
    std::string text = text_of(unused, progress.start, GrowingText::kPartBytes);
    std::size_t length = text_->whole_records(text, progress.line);
    if (length == 0)
      length = text_->whole_records(text = text_of(unused, progress.start, TextFile::kLongestRecord), progress.line);
    const bool has_all = progress.start + text.size() >= unused.status.size;
    // What is left of a final file is read whatever it is, so that a quote that is never closed is an error.
    if (has_all && unused.is_final) length = text.size();
    if (length == 0) return wait_for_more(unused);
    text.resize(length);
    const std::uint64_t end = std::min(progress.start + length, unused.status.size);
    if (text_->has_layout()) text_->read(text, progress.line, consumers, context);
    progress.note_read(unused.file, unused.status, end);
    open_ = {unused.name, progress, has_all};
    open_->after.start = end;
    open_->after.line += kernels::count_byte(text, '\n');
    open_->after.rows = 0;
    return true;
  }

  std::vector<DataFile> peek() override {
    std::vector<DataFile> first;
    std::uint64_t bytes = 0;
    for (const std::string& name : files_.find_unused({})) {
      const std::optional<Unused> unused = bytes < GrowingText::kPartBytes ? open_unused(name, {}) : std::nullopt;
      if (!unused) continue;
      if (unused->kind == GrowingText::Kind::kLines) {
        first.push_back(start_of(*unused, GrowingText::kPartBytes));
      } else if (try_whole(*unused, [](const FileSource& /*source*/) {})) {
        first.push_back(whole_file(*unused));
      }
      bytes += unused->status.size;
    }
    return first;
  }

  static void check_is_complete(const FileSource& source) {
    const Context silent;
    CancellationToken never(silent);
    const DataFile& file = source.files()[0];
    std::unique_ptr<ByteSource> bytes = ByteSource::open(file, true, never);
    if (is_parquet(file, source.options(), *bytes))
      return static_cast<void>(FileReader::open(file, {source.options()}, never)->sample());
    InputFile input(std::move(bytes), file.name);
    for (Buffer<char> ignored(TextFile::kChunkBytes); input.read(ignored) > 0;) {
    }
  }

  std::string name_;
  FollowedFiles files_;
  std::deque<std::string> queue_;  ///< These files had unused bytes at the last listing.
  double list_at_ = 0;
  std::map<std::string, Change> changes_;
  std::optional<OpenPart> open_;
  std::optional<GrowingText> text_;
  std::string text_name_;  ///< The `text_` is this file's.
};

}  // namespace

std::unique_ptr<DataStream> open_folder_stream(const fs::path& path, const TextOptions& options) {
  return std::make_unique<FolderStream>(path, options);
}

}  // namespace shoal
