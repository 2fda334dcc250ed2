#include "data/text_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/parallel.h"
#include "base/report.h"
#include "data/encoder.h"
#include "data/paths.h"
#include "data/record_scanner.h"
#include "data/text_layout.h"

namespace shoal {
namespace {

constexpr std::size_t kRowsForHeader = 100;

struct FilePlan {
  TextLayout layout;
  ColumnSources sources;
};

std::shared_ptr<const FilePlan> plan_file(TextLayout layout, const ReadPlan& plan) {
  const Sample& sample = layout.sample;
  ColumnSources sources = locate_columns(plan.schema, plan.with_label, sample.names, sample.named, sample.origin);
  return std::make_shared<FilePlan>(FilePlan{std::move(layout), std::move(sources)});
}

/// Hands out the chunks of all files in order.
class ChunkFeed {
 public:
  ChunkFeed(const std::vector<fs::path>& paths, const TextOptions& options, const ReadPlan& plan)
      : paths_(paths),
        separator_(options.separator),
        plan_(plan),
        hints_{options.header, plan.schema.names(), plan.schema.named} {}

  /// Returns the plan of the chunk's file, or null at the end.
  std::shared_ptr<const FilePlan> next(TextChunk& chunk) {
    while (true) {
      if (file_ && file_->next(chunk)) {
        if (file_plan_) return file_plan_;
        TextLayout layout = find_layout(*file_, chunk, hints_, kRowsForHeader);
        if (layout.width() > 0) return file_plan_ = plan_file(std::move(layout), plan_);
      } else {
        finished_bytes_ = position();
        file_.reset();
        file_plan_.reset();
        if (opened_ == paths_.size()) return nullptr;
        file_.emplace(paths_[opened_++], separator_);
      }
    }
  }

  std::uint64_t position() const { return finished_bytes_ + (file_ ? file_->position() : 0); }

 private:
  const std::vector<fs::path>& paths_;
  std::optional<char> separator_;
  const ReadPlan& plan_;
  HeaderHints hints_;
  std::size_t opened_ = 0;
  std::uint64_t finished_bytes_ = 0;
  std::optional<TextFile> file_;
  std::shared_ptr<const FilePlan> file_plan_;
};

/// What the threads of one read share.
struct Reading {
  ChunkFeed feed;
  Audit audit;
  const Context& context;
  std::uint64_t total_bytes;
  double start = now();
  std::uint64_t rows = 0;
};

class Parser final : public PipelineStage {
 public:
  Parser(Reading& reading, const Schema& schema, std::unique_ptr<BlockConsumer> consumer)
      : reading_(reading),
        encoder_(schema),
        consumer_(std::move(consumer)),
        block_(schema.count(Role::kDense), schema.count(Role::kSparse)) {}

  bool take() override {
    file_ = reading_.feed.next(chunk_);
    position_ = reading_.feed.position();
    return file_ != nullptr;
  }

  void process() override {
    const TextLayout& layout = file_->layout;
    block_.resize(0);
    lines_.clear();
    scanner_.reset(chunk_.text, layout.separator, chunk_.first_line);
    try {
      while (scanner_.next()) {
        if (scanner_.line() < layout.first_line + (layout.sample.named ? 1 : 0)) continue;
        // In a file of one column, a blank line is a row with an empty cell.
        if (scanner_.is_blank() && layout.width() > 1) continue;
        layout.check_width(scanner_.cells().size());
        encode(scanner_.cells());
        lines_.push_back(scanner_.line());
      }
    } catch (const CellError& error) {
      throw InputError(fmt::format("{}: {}", place(scanner_.line()), error.what()));
    }
    consumer_->process(block_);
  }

  void deliver() override {
    reading_.audit.collect(encoder_, [&](std::size_t row) { return place(lines_[row]); });
    consumer_->deliver(block_);
    reading_.rows += block_.size();
  }

  void report() override {
    const double fraction =
        static_cast<double>(position_) / static_cast<double>(std::max(reading_.total_bytes, position_));
    report_progress(reading_.context, {.stage = Progress::Stage::kReading,
                                       .fraction = fraction,
                                       .rows = reading_.rows,
                                       .seconds = now() - reading_.start});
  }

 private:
  void encode(std::span<const std::string_view> cells) {
    const ColumnSources& file = file_->sources;
    const std::size_t row = block_.size();
    block_.resize(row + 1);
    block_.labels[row] = file.label ? encoder_.label(cells[*file.label]) : 0;
    float* dense = block_.dense.data() + row * file.dense.size();
    for (std::size_t i = 0; i < file.dense.size(); ++i) dense[i] = encoder_.dense(i, cells[file.dense[i]]);
    std::uint64_t* keys = block_.keys.data() + row * file.sparse.size();
    for (std::size_t i = 0; i < file.sparse.size(); ++i) keys[i] = encoder_.key(i, cells[file.sparse[i]]);
  }

  std::string place(std::uint64_t line) const { return fmt::format("{}:{}", file_->layout.sample.origin, line); }

  Reading& reading_;
  Encoder encoder_;
  std::unique_ptr<BlockConsumer> consumer_;
  RecordScanner scanner_;

  std::shared_ptr<const FilePlan> file_;
  TextChunk chunk_;
  std::uint64_t position_ = 0;
  Rows block_;
  std::vector<std::uint64_t> lines_;
};

}  // namespace

TextSource::TextSource(const std::vector<std::string>& data, const TextOptions& options)
    : name_(listed(data)), options_(options), files_(expand_paths(data)) {
  if (options.separator && std::string_view("\"\n\r").find(*options.separator) != std::string_view::npos) {
    throw InputError("--separator cannot be a quote or a line break.");
  }
  for (const fs::path& path : files_) bytes_ += File::open(path).size();
}

Sample TextSource::sample(const std::vector<std::string>& expected_names) const {
  TextChunk chunk;
  for (const fs::path& path : files_) {
    TextFile file(path, options_.separator);
    while (file.next(chunk)) {
      TextLayout layout = find_layout(file, chunk, {options_.header, expected_names}, Sample::kMostRows);
      if (layout.width() == 0) continue;
      if (!layout.sample.cells[0].empty() || file.next(chunk)) return std::move(layout.sample);
    }
  }
  throw_empty(*this);
}

std::uint64_t TextSource::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  Reading reading{ChunkFeed(files_, options_, plan), Audit(plan.schema), context, bytes_};
  run_pipeline(plan.threads, [&] { return std::make_unique<Parser>(reading, plan.schema, consumers()); });
  reading.audit.finish(name_, context);
  return reading.rows;
}

bool TextSource::includes(const fs::path& path) const {
  std::error_code ignored;
  return std::any_of(files_.begin(), files_.end(),
                     [&](const fs::path& file) { return fs::equivalent(file, path, ignored); });
}

}  // namespace shoal
