// This is libshoal_arrow.so, the only code that links Arrow.

#include <arrow/c/bridge.h>
#include <arrow/filesystem/api.h>
#include <arrow/io/caching.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/util/iterator.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "files/arrow_library.h"

namespace {

using shoal::ArrowLibrary;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T value_of(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// A store's client may wait for minutes, and cannot be interrupted. So with a `timeout`, the call gets a thread that
/// is left behind when that has passed, and it must own all that it uses. It returns a status or a result of Arrow's.
template <typename Call>
std::invoke_result_t<Call> call_within(std::optional<double> timeout, Call call) {
  if (!timeout) return call();
  std::packaged_task<std::invoke_result_t<Call>()> task(std::move(call));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  constexpr double kLongestSeconds = 1e9;  // The clock's count of nanoseconds must not overflow.
  if (result.wait_for(std::chrono::duration<double>(std::min(*timeout, kLongestSeconds))) ==
      std::future_status::ready) {
    thread.join();
    return result.get();
  }
  thread.detach();
  std::ostringstream message;
  message << "nothing came for " << *timeout << " s. If the store is only slow, raise --timeout.";
  return arrow::Status::IOError(message.str());
}

/// Reads a local or remote file, as bytes or as Parquet, with Arrow's C++ library.
class OpenFile final : public ArrowLibrary::OpenFile {
 public:
  /// A local file has no `timeout`.
  OpenFile(std::shared_ptr<arrow::io::RandomAccessFile> file, std::optional<double> timeout)
      : file_(std::move(file)), timeout_(timeout) {}

  void read_at(std::uint64_t position, std::span<char> buffer) override {
    const auto size = static_cast<std::int64_t>(buffer.size());
    const std::shared_ptr<arrow::Buffer> bytes = value_of(call_within(
        timeout_, [file = file_, position, size] { return file->ReadAt(static_cast<std::int64_t>(position), size); }));
    if (bytes->size() != size) throw std::runtime_error("it has become shorter");
    std::copy_n(bytes->data_as<char>(), size, buffer.data());
  }

  std::vector<ArrowLibrary::RowGroup> row_groups() override {
    std::vector<ArrowLibrary::RowGroup> groups;
    for (int i = 0; i < facts().num_row_groups(); ++i) {
      const std::unique_ptr<parquet::RowGroupMetaData> group = facts().RowGroup(i);
      groups.push_back(
          {static_cast<std::uint64_t>(group->num_rows()), static_cast<std::uint64_t>(group->total_byte_size())});
    }
    return groups;
  }

  void read_rows(const ArrowLibrary::Selection& selection, shoal::arrow::Stream& stream) override {
    const std::set wanted(selection.columns.begin(), selection.columns.end());
    std::vector<int> leaves;
    for (int i = 0; i < facts().num_columns(); ++i) {
      if (wanted.empty() || wanted.contains(facts().schema()->GetColumnRoot(i)->name())) leaves.push_back(i);
    }
    const auto reader = selection.prefetches ? open_reader(true) : reader_;
    reader->set_batch_size(static_cast<std::int64_t>(selection.batch_rows));
    reader->set_use_threads(selection.uses_threads);
    const std::shared_ptr<arrow::RecordBatchReader> batches =
        value_of(call_within(timeout_, [reader, groups = selection.groups, leaves] {
          return reader->GetRecordBatchReader(groups, leaves);
        }));
    auto next = [timeout = timeout_, owners = std::pair(reader, batches)] {
      return call_within(timeout, [owners] { return owners.second->Next(); });
    };
    check(arrow::ExportRecordBatchReader(value_of(arrow::RecordBatchReader::MakeFromIterator(
                                             arrow::MakeFunctionIterator(std::move(next)), batches->schema())),
                                         reinterpret_cast<ArrowArrayStream*>(&stream)));
  }

 private:
  const parquet::FileMetaData& facts() {
    if (!reader_) reader_ = open_reader(false);
    return *reader_->parquet_reader()->metadata();
  }

  std::shared_ptr<parquet::arrow::FileReader> open_reader(bool prefetches) const {
    // Otherwise a row group is read whole, however large.
    parquet::ReaderProperties bytes;
    bytes.enable_buffered_stream();
    bytes.set_buffer_size(1 << 20);
    parquet::ArrowReaderProperties rows;
    rows.set_pre_buffer(prefetches);
    // Unlike Arrow's default for Parquet, this begins all requests at once.
    rows.set_cache_options(arrow::io::CacheOptions::Defaults());
    // As in pyarrow, a column of UUIDs then has that type, and is not read as raw bytes.
    rows.set_arrow_extensions_enabled(true);
    const auto builder = std::make_shared<parquet::arrow::FileReaderBuilder>();
    check(call_within(
        timeout_, [builder, file = file_, bytes, known = reader_ ? reader_->parquet_reader()->metadata() : nullptr] {
          return builder->Open(file, bytes, known);
        }));
    return value_of(builder->properties(rows)->Build());
  }

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::optional<double> timeout_;
  std::shared_ptr<parquet::arrow::FileReader> reader_;
};

/// Implements `ArrowLibrary` with Arrow's C++ library, and keeps one client for each URL.
class Library final : public ArrowLibrary {
 public:
  static Library& instance() {
    static Library library;
    return library;
  }

  std::vector<Entry> list(const Location& place) override {
    const Store& store = store_at(place.root);
    const std::string& root = store.second;
    const auto describe = [&](const auto& what) {
      return value_of(call_within(place.timeout, [system = store.first, what] { return system->GetFileInfo(what); }));
    };
    const arrow::fs::FileInfo self = describe(root);
    if (self.IsFile()) return {{"", static_cast<std::uint64_t>(self.size())}};
    arrow::fs::FileSelector below;
    below.base_dir = root;
    below.allow_not_found = below.recursive = true;
    std::vector<Entry> entries;
    for (const arrow::fs::FileInfo& each : describe(below)) {
      if (each.IsFile())
        entries.push_back({each.path().substr(root.size() + 1), static_cast<std::uint64_t>(each.size())});
    }
    return entries;
  }

  std::unique_ptr<OpenFile> open(const Location& place) override {
    if (place.root.starts_with('/'))
      return std::make_unique<::OpenFile>(value_of(arrow::io::ReadableFile::Open(place.root)), std::nullopt);
    const Store& store = store_at(place.root);
    const std::string path = place.path.empty() ? store.second : store.second + "/" + place.path;
    return std::make_unique<::OpenFile>(
        value_of(call_within(place.timeout, [system = store.first, path] { return system->OpenInputFile(path); })),
        place.timeout);
  }

 private:
  using Store = std::pair<std::shared_ptr<arrow::fs::FileSystem>, std::string>;

  const Store& store_at(const std::string& url) {
    if (const auto known = stores_.find(url); known != stores_.end()) return known->second;
    Store store;
    store.first = value_of(arrow::fs::FileSystemFromUri(url, &store.second));
    while (store.second.ends_with('/')) store.second.pop_back();
    // S3's client must be shut down before the statics that it has just made.
    static_cast<void>(std::atexit([] { instance().close(); }));
    return stores_[url] = std::move(store);
  }

  void close() {
    stores_.clear();
    arrow::fs::EnsureFinalized();
  }

  std::map<std::string, Store> stores_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) ArrowLibrary* shoal_arrow_library() { return &Library::instance(); }
