#include "data/range_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

struct Reading {
  const std::string& name;
  Range rows;
  std::span<const std::size_t> starts;
  const PieceOpener& open;
  const Context& context;
  Audit audit;
  std::size_t taken = rows.begin;
  double start = now();
  Range piece;  ///< The rows of the one that is open.
  RangeEncoder encode;
};

class RangeStage final : public PipelineStage {
 public:
  RangeStage(Reading& reading, const Schema& schema, std::unique_ptr<BlockConsumer> consumer)
      : reading_(reading),
        encoder_(schema),
        consumer_(std::move(consumer)),
        block_(schema.count(Role::kDense), schema.count(Role::kSparse)) {}

  bool take() override {
    constexpr std::size_t kBlockRows = 2048;
    if (reading_.taken == reading_.rows.end) return false;
    if (reading_.taken >= reading_.piece.end) open_next_piece();
    range_ = {reading_.taken, std::min({reading_.taken + kBlockRows, reading_.piece.end, reading_.rows.end})};
    reading_.taken = range_.end;
    piece_start_ = reading_.piece.begin;
    encode_ = reading_.encode;
    return true;
  }

  void process() override {
    block_.resize(range_.size());
    encode_({range_.begin - piece_start_, range_.end - piece_start_}, encoder_, block_);
    consumer_->process(block_);
  }

  void deliver() override {
    reading_.audit.collect(encoder_, [&](std::size_t row) { return row_place(reading_.name, range_.begin + row); });
    consumer_->deliver(block_);
  }

  void report() override {
    const std::size_t done = range_.end - reading_.rows.begin;
    report_progress(reading_.context,
                    {.stage = Progress::Stage::kReading,
                     .fraction = static_cast<double>(done) / static_cast<double>(reading_.rows.size()),
                     .rows = done,
                     .seconds = now() - reading_.start});
  }

 private:
  void open_next_piece() {
    const auto next = std::upper_bound(reading_.starts.begin(), reading_.starts.end(), reading_.taken);
    reading_.encode = reading_.open(static_cast<std::size_t>(next - reading_.starts.begin()) - 1);
    reading_.piece = {next[-1], *next};
  }

  Reading& reading_;
  Encoder encoder_;
  std::unique_ptr<BlockConsumer> consumer_;
  Range range_;
  std::size_t piece_start_ = 0;
  RangeEncoder encode_;
  Rows block_;
};

}  // namespace

std::uint64_t read_pieces(const std::string& name, std::span<const std::size_t> starts, const PieceOpener& open,
                          const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) {
  Reading reading{name, share({0, starts.back()}, plan.part, plan.parts), starts, open, context, Audit(plan.schema)};
  run_pipeline(plan.threads, [&] { return std::make_unique<RangeStage>(reading, plan.schema, consumers()); });
  reading.audit.finish(name, context);
  return reading.rows.size();
}

std::uint64_t read_ranges(const std::string& name, std::size_t rows, const RangeEncoder& encode, const ReadPlan& plan,
                          const ConsumerFactory& consumers, const Context& context) {
  return read_pieces(
      name, std::array{std::size_t{0}, rows}, [&](std::size_t /*piece*/) { return encode; }, plan, consumers, context);
}

std::string row_place(const std::string& name, std::size_t row) { return fmt::format("{}, row {}", name, row); }

}  // namespace shoal
