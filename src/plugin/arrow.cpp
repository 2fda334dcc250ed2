// libshoal_arrow.so: the only code that links Arrow.

#include <arrow/c/bridge.h>
#include <arrow/filesystem/api.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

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

class OpenFile final : public ArrowLibrary::OpenFile {
 public:
  explicit OpenFile(std::shared_ptr<arrow::io::RandomAccessFile> file) : file_(std::move(file)) {}

  void read_at(std::uint64_t position, std::span<char> buffer) override {
    const auto size = static_cast<std::int64_t>(buffer.size());
    if (value_of(file_->ReadAt(static_cast<std::int64_t>(position), size, buffer.data())) != size)
      throw std::runtime_error("it has become shorter");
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
    reader_->set_batch_size(static_cast<std::int64_t>(selection.batch_rows));
    reader_->set_use_threads(selection.uses_threads);
    check(arrow::ExportRecordBatchReader(value_of(reader_->GetRecordBatchReader(selection.groups, leaves)),
                                         reinterpret_cast<ArrowArrayStream*>(&stream)));
  }

 private:
  const parquet::FileMetaData& facts() {
    if (!reader_) {
      // Otherwise a row group is read whole, however large.
      parquet::ReaderProperties bytes;
      bytes.enable_buffered_stream();
      bytes.set_buffer_size(1 << 20);
      parquet::ArrowReaderProperties rows;
      rows.set_pre_buffer(false);
      parquet::arrow::FileReaderBuilder builder;
      check(builder.Open(file_, bytes));
      check(builder.properties(rows)->Build(&reader_));
    }
    return *reader_->parquet_reader()->metadata();
  }

  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
};

class Library final : public ArrowLibrary {
 public:
  static Library& instance() {
    static Library library;
    return library;
  }

  std::vector<Entry> list(const std::string& url) override {
    const auto& [system, root] = store_at(url);
    const arrow::fs::FileInfo self = value_of(system->GetFileInfo(root));
    if (self.IsFile()) return {{"", static_cast<std::uint64_t>(self.size())}};
    arrow::fs::FileSelector below;
    below.base_dir = root;
    below.allow_not_found = below.recursive = true;
    std::vector<Entry> entries;
    for (const arrow::fs::FileInfo& each : value_of(system->GetFileInfo(below))) {
      if (each.IsFile())
        entries.push_back({each.path().substr(root.size() + 1), static_cast<std::uint64_t>(each.size())});
    }
    return entries;
  }

  std::unique_ptr<OpenFile> open(const Place& place) override {
    if (place.root.starts_with('/'))
      return std::make_unique<::OpenFile>(value_of(arrow::io::ReadableFile::Open(place.root)));
    const auto& [system, root] = store_at(place.root);
    return std::make_unique<::OpenFile>(
        value_of(system->OpenInputFile(place.path.empty() ? root : root + "/" + place.path)));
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
