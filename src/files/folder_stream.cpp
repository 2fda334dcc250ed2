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
      const std::optional<Unused> unused = open_unused(queue_.front());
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
    bool is_settled;  ///< It has not changed for so long that its writer is taken to be done.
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
    bool has_failed = false;  ///< The file could not be read as it is.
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

  /// Returns nothing if the file has gone or has been replaced, which the next listing sorts out.
  std::optional<Unused> open_unused(const std::string& name) {
    constexpr double kSettlingSeconds = 5;
    const fs::path path = files_.path_of(name);
    try {
      File file = File::open(path);
      const std::optional<FileStatus> status = FileStatus::of(path);
      const FileProgress& progress = files_.progress_of(name);
      if (!status || status->inode != progress.inode || status->size <= progress.start ||
          !progress.is_intact_in(path, *status))
        return std::nullopt;
      Change& change = changes_[name];
      if (change.status != *status) change = {*status, now()};
      const double age = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch() -
                                                       std::chrono::nanoseconds(status->modified))
                             .count();
      const GrowingText::Kind kind =
          GrowingText::kind_of(read_range(file, {0, std::min<std::size_t>(status->size, 64 << 10)}), options());
      return Unused{name, std::move(file), *status, kind, std::max(age, now() - change.at) > kSettlingSeconds};
    } catch (const NotFoundError&) {
      return std::nullopt;
    }
  }

  /// Returns up to `most` bytes from `start` on. The last line of a settled file counts as ended.
  static std::string text_of(const Unused& unused, std::uint64_t start, std::size_t most) {
    std::string text = read_range(unused.file, {start, std::min(start + most, unused.status.size)});
    if (unused.is_settled && start + text.size() == unused.status.size && !text.ends_with('\n')) text += '\n';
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

  /// Runs `read` on a file that is not plain text, and returns whether that went well. While the file may still be
  /// being written, a fault only means that it is not whole yet.
  bool try_whole(const Unused& unused, const std::function<void(const FileSource&)>& read) {
    bool& has_failed = changes_[unused.name].has_failed;
    if (!unused.is_settled && (has_failed || unused.kind == GrowingText::Kind::kOtherText)) return false;
    try {
      DataFile file = whole_file(unused);
      read(FileSource(file.name, {file}, options()));
      return FileStatus::of(files_.path_of(unused.name)) == unused.status;
    } catch (const NotFoundError&) {
      return false;
    } catch (const InputError&) {
      if (unused.is_settled && FileStatus::of(files_.path_of(unused.name)) == unused.status) throw;
      has_failed = true;
      return false;
    }
  }

  bool read_whole(const Unused& unused, const ReadPlan& plan, const ConsumerFactory& consumers,
                  const Context& context) {
    std::uint64_t rows = 0;
    if (!try_whole(unused, [&](const FileSource& source) { rows = source.read(plan, consumers, context); }))
      return false;
    FileProgress& progress = files_.progress_of(unused.name);
    progress.note_read(unused.file, unused.status, unused.status.size);
    progress.is_whole = false;
    open_ = {unused.name, progress};
    open_->after.rows = rows;
    open_->after.is_whole = true;
    return true;
  }

  bool read_lines(const Unused& unused, const ReadPlan& plan, const ConsumerFactory& consumers,
                  const Context& context) {
    FileProgress& progress = files_.progress_of(unused.name);
    if (!text_ || !text_->has_layout() || text_name_ != unused.name || progress.start == 0) {
      text_.emplace(start_of(unused, TextFile::kChunkBytes), options(), plan,
                    progress.start == 0 ? context : without_messages(context));
      text_name_ = unused.name;
    }
    if (!text_->has_layout() && !unused.is_settled) return false;
    std::string text = text_of(unused, progress.start, GrowingText::kPartBytes);
    std::size_t length = text_->whole_records(text, progress.line);
    if (length == 0)
      length = text_->whole_records(text = text_of(unused, progress.start, TextFile::kLongestRecord), progress.line);
    const bool has_all = progress.start + text.size() >= unused.status.size;
    // What is left of a settled file is read whatever it is, so that a quote that is never closed is an error.
    if (has_all && unused.is_settled) length = text.size();
    if (length == 0) return false;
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
      const std::optional<Unused> unused = bytes < GrowingText::kPartBytes ? open_unused(name) : std::nullopt;
      if (!unused) continue;
      if (unused->kind == GrowingText::Kind::kLines) {
        first.push_back(start_of(*unused, GrowingText::kPartBytes));
      } else if (try_whole(*unused, check_is_whole)) {
        first.push_back(whole_file(*unused));
      }
      bytes += unused->status.size;
    }
    return first;
  }

  static void check_is_whole(const FileSource& source) {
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
