#include "files/parquet_reader.h"

#include <algorithm>
#include <numeric>

#include "data/arrow_source.h"

namespace shoal {
namespace {

/// Reads a Parquet file through Arrow, one record batch at a time.
class ParquetReader final : public FileReader {
 public:
  ParquetReader(const DataFile& file, std::unique_ptr<ByteSource> open_bytes, const FormatHints& hints)
      : file_(file), hints_(hints), plan_(hints.plan), bytes_(std::move(open_bytes)), open_(file.open_in_arrow()) {
    checking([&] { file.call_arrow([&](ArrowLibrary& /*library*/) { groups_ = open_->row_groups(); }); });
    for (const auto& [rows, bytes] : groups_) {
      constexpr std::uint64_t kBatchBytes = 8 << 20;
      rows_ += rows;
      if (bytes > kBatchBytes) batch_rows_ = std::clamp<std::size_t>(kBatchBytes * rows / bytes, 1, batch_rows_);
    }
  }

  std::optional<Sample> sample() override {
    std::vector<int> all(groups_.size());
    std::iota(all.begin(), all.end(), 0);
    const std::size_t rows = std::min(batch_rows_, Sample::kMostRows);
    std::optional<Sample> sample;
    checking([&] {
      const ArrowSource first(select({all, {}, rows}), 0, rows);
      if (first.extent() > 0) sample = first.sample(hints_.revision, {});
    });
    return sample;
  }

  void begin(Range wanted, FileNotices& notices) override {
    // A row group belongs to the range of bytes in which it would start if all rows had one size.
    ArrowLibrary::Selection selection{.batch_rows = batch_rows_, .uses_threads = plan_->threads > 1};
    for (std::uint64_t group = 0, first = 0; group < groups_.size(); first += groups_[group++].rows) {
      if (place_of(first) < wanted.begin) next_row_ = first + groups_[group].rows;
      if (place_of(first) >= wanted.begin && place_of(first) < wanted.end)
        selection.groups.push_back(static_cast<int>(group));
    }
    if (selection.groups.empty()) return;
    warn_of_unused_names(hints_.options, "Parquet", file_.name, notices);
    const std::shared_ptr<const ArrowBatches::Columns> all =
        select({{selection.groups[0]}, {}, 1}).columns(hints_.revision);
    const ColumnSources sources(*plan_, all->header);
    notices.note_absent(file_.name, sources.absent);
    for (const std::size_t column : sources.columns()) {
      // Columns that are matched by position must all stay.
      if (plan_->schema.named && column < all->paths.size())
        selection.columns.emplace_back(all->type.children[all->paths[column][0]]->name);
    }
    unread_ = std::move(selection);
    select_next_groups();
    feed_.emplace(*plan_, [this]() -> std::optional<EncodableRows> {
      for (;; select_next_groups()) {
        const ArrowSource batch(*batches_, next_row_, 1);
        next_row_ += batch.extent();
        if (batch.extent() > 0) return batch.encodable(*plan_);
        if (unread_.groups.empty()) return std::nullopt;
      }
    });
  }

  bool next(std::unique_ptr<Piece>& piece) override {
    bool has_more = false;
    checking([&] { has_more = feed_ && feed_->next(piece); });
    return has_more;
  }

  std::uint64_t position() const override { return place_of(next_row_); }

 private:
  /// Runs `read`, and checks that the file is unchanged. Arrow reads the file by itself, so a change in the meantime is
  /// the real cause of any error that Arrow reports.
  template <typename Read>
  void checking(const Read& read) const {
    try {
      read();
    } catch (const Error&) {
      bytes_->check_unchanged();
      throw;
    }
    bytes_->check_unchanged();
  }

  std::uint64_t place_of(std::uint64_t row) const {
    return static_cast<std::uint64_t>(__uint128_t{row} * (file_.size - 1) / std::max<std::uint64_t>(rows_, 1));
  }

  /// Selects all unread groups of a local file. From an object store, where each request takes long to begin, it
  /// selects as many as may be fetched ahead, or else one that is too large for that.
  void select_next_groups() {
    constexpr std::uint64_t kMostBytesAhead = 128U << 20U;
    ArrowLibrary::Selection next = unread_;
    std::size_t count = 0;
    for (std::uint64_t bytes = 0; count < next.groups.size(); ++count) {
      bytes += groups_[static_cast<std::size_t>(next.groups[count])].bytes;
      if (file_.is_remote() && bytes > kMostBytesAhead) break;
    }
    next.prefetches = file_.is_remote() && count > 0;
    next.groups.resize(std::max<std::size_t>(count, 1));
    unread_.groups.erase(unread_.groups.begin(), unread_.groups.begin() + std::ssize(next.groups));
    select(next);
  }

  ArrowBatches& select(const ArrowLibrary::Selection& selection) {
    batches_.reset();
    stream_.emplace();
    file_.call_arrow([&](ArrowLibrary& /*library*/) { open_->read_rows(selection, *stream_); });
    return batches_.emplace(*stream_, file_.name, true, file_.partitions);
  }

  const DataFile& file_;
  FormatHints hints_;
  const ReadPlan* plan_;
  std::unique_ptr<ByteSource> bytes_;
  std::unique_ptr<ArrowLibrary::OpenFile> open_;
  std::vector<ArrowLibrary::RowGroup> groups_;
  std::uint64_t rows_ = 0;
  std::size_t batch_rows_ = 8192;

  ArrowLibrary::Selection unread_;
  std::optional<arrow::Owned<arrow::Stream>> stream_;
  std::optional<ArrowBatches> batches_;
  std::optional<RangeFeed> feed_;
  std::uint64_t next_row_ = 0;
};

}  // namespace

std::unique_ptr<FileReader> open_parquet(const DataFile& file, std::unique_ptr<ByteSource> bytes,
                                         const FormatHints& hints) {
  return std::make_unique<ParquetReader>(file, std::move(bytes), hints);
}

}  // namespace shoal
