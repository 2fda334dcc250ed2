#include "data/text_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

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

/// Hands out the chunks of the plan's stretch of all files, in order.
class ChunkFeed {
 public:
  ChunkFeed(const std::vector<fs::path>& paths, const std::vector<std::uint64_t>& starts, const TextOptions& options,
            const ReadPlan& plan)
      : paths_(paths),
        starts_(starts),
        stretch_(share({0, starts.back()}, plan.part, plan.parts)),
        separator_(options.separator),
        plan_(plan),
        hints_{options.header, plan.schema.names(), plan.schema.named} {}

  /// Returns the plan of the chunk's file, or null at the end.
  std::shared_ptr<const FilePlan> next(TextChunk& chunk) {
    while (file_ || open_next()) {
      // A chunk belongs to the stretch in which it starts.
      const std::uint64_t start = file_plan_ ? std::min(file_->position(), file_bytes() - 1) : 0;
      if (start >= wanted_.end || !file_->next(chunk)) {
        file_.reset();
        file_plan_.reset();
        continue;
      }
      if (!file_plan_) {
        TextLayout layout = find_layout(*file_, chunk, hints_, kRowsForHeader);
        if (layout.width() == 0) continue;
        file_plan_ = plan_file(std::move(layout), plan_);
        if (seek()) continue;
      }
      if (start >= wanted_.begin) return file_plan_;
    }
    return nullptr;
  }

  double fraction() const {
    const std::uint64_t at = file_ ? starts_[opened_ - 1] + file_->position() : starts_[opened_];
    return static_cast<double>(std::clamp(at, stretch_.begin, stretch_.end) - stretch_.begin) /
           static_cast<double>(std::max<std::size_t>(stretch_.size(), 1));
  }

 private:
  std::uint64_t file_bytes() const { return starts_[opened_] - starts_[opened_ - 1]; }

  bool open_next() {
    while (opened_ < paths_.size()) {
      const Range file{starts_[opened_], starts_[opened_ + 1]};
      ++opened_;
      wanted_ = {std::clamp(stretch_.begin, file.begin, file.end) - file.begin,
                 std::clamp(stretch_.end, file.begin, file.end) - file.begin};
      if (wanted_.size() == 0) continue;
      file_.emplace(paths_[opened_ - 1], separator_);
      return true;
    }
    return false;
  }

  /// Goes straight to the wanted lines, if that is allowed and saves reading.
  bool seek() {
    if (!plan_.seeks || wanted_.size() == file_bytes() || file_->is_compressed() || file_plan_->layout.first_line > 1)
      return false;
    file_->restrict_to(wanted_);
    wanted_ = {0, file_bytes()};
    return true;
  }

  const std::vector<fs::path>& paths_;
  const std::vector<std::uint64_t>& starts_;
  Range stretch_;
  std::optional<char> separator_;
  const ReadPlan& plan_;
  HeaderHints hints_;
  std::size_t opened_ = 0;
  std::optional<TextFile> file_;
  Range wanted_;  ///< Of the open file's bytes.
  std::shared_ptr<const FilePlan> file_plan_;
};

/// What the threads of one read share.
struct Reading {
  ChunkFeed feed;
  Audit audit;
  const Context& context;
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
    fraction_ = reading_.feed.fraction();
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
    report_progress(reading_.context, {.stage = Progress::Stage::kReading,
                                       .fraction = fraction_,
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
  double fraction_ = 0;
  Rows block_;
  std::vector<std::uint64_t> lines_;
};

}  // namespace

TextSource::TextSource(const std::vector<std::string>& data, const TextOptions& options)
    : name_(listed(data)), options_(options), files_(expand_paths(data)) {
  if (options.separator && std::string_view("\"\n\r").find(*options.separator) != std::string_view::npos) {
    throw InputError("--separator cannot be a quote or a line break.");
  }
  for (const fs::path& path : files_) starts_.push_back(starts_.back() + File::open(path).size());
}

std::uint64_t TextSource::extent() const { return std::accumulate(starts_.begin(), starts_.end(), std::uint64_t{0}); }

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
  Reading reading{ChunkFeed(files_, starts_, options_, plan), Audit(plan.schema), context};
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
