#include "data/feed.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

/// What the threads of one read share.
struct Reading {
  Feed& feed;
  Audit audit;
  const Context& context;
  Dictionary* ids;
  double start = now();
  std::uint64_t rows = 0;
};

class EncodingStage final : public PipelineStage {
 public:
  EncodingStage(Reading& reading, const ReadPlan& plan, bool skips_bad_rows, std::unique_ptr<BlockConsumer> consumer)
      : reading_(reading), encoder_(plan, skips_bad_rows), consumer_(std::move(consumer)), block_(plan.shape()) {}

  bool take() override {
    const bool more = reading_.feed.next(piece_);
    fraction_ = reading_.feed.fraction();
    return more;
  }

  void process() override {
    block_.resize(0);
    encoder_.begin();
    try {
      piece_->encode(encoder_, block_);
    } catch (const RowError& error) {
      throw InputError(fmt::format("{}: {}", piece_->place(error.row), error.what()));
    }
    encoder_.end(block_);
    consumer_->process(block_);
  }

  void deliver() override {
    reading_.audit.collect(encoder_.findings(), [&](std::size_t row) { return piece_->place(row); });
    if (reading_.ids != nullptr) reading_.ids->add(encoder_.findings().ids);
    consumer_->deliver(block_);
    reading_.rows += block_.size();
  }

  void follow_up() override { consumer_->follow_up(block_); }

  void report() override {
    report_progress(reading_.context, {.stage = Progress::Stage::kReading,
                                       .fraction = fraction_,
                                       .rows = reading_.rows,
                                       .seconds = now() - reading_.start});
  }

  void wait() override { reading_.feed.wait(); }
  void abandon() override { reading_.feed.abandon(); }

 private:
  Reading& reading_;
  Encoder encoder_;
  std::unique_ptr<BlockConsumer> consumer_;
  std::unique_ptr<Piece> piece_;
  double fraction_ = 0;
  Rows block_;
};

}  // namespace

std::uint64_t read_feed(const Source& source, Feed& feed, const ReadPlan& plan, const ConsumerFactory& consumers,
                        const Context& context) {
  Reading reading{feed, Audit(plan.schema), context, plan.ids};
  run_pipeline(plan.threads,
               [&] { return std::make_unique<EncodingStage>(reading, plan, source.skips_bad_rows, consumers()); });
  feed.remarks.finish(context);
  reading.audit.finish(source.name(), context);
  if (plan.skipped != nullptr) *plan.skipped += reading.audit.bad_rows();
  return reading.rows;
}

}  // namespace shoal
