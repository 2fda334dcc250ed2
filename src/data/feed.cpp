#include "data/feed.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/messages.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

/// The feed, diagnostics and row count that the threads of one read share.
struct ReadState {
  Feed& feed;
  ReadDiagnostics diagnostics;
  const Context& context;
  Dictionary* ids;
  double start = now();
  std::uint64_t rows = 0;
};

/// Does one thread's part of a read: takes a piece from the feed, encodes it, and passes the block to a consumer.
class EncodingStage final : public PipelineStage {
 public:
  EncodingStage(ReadState& state, const ReadPlan& plan, bool skips_bad_rows, std::unique_ptr<BlockConsumer> consumer)
      : state_(state), encoder_(plan, skips_bad_rows), consumer_(std::move(consumer)), shape_(plan.shape()) {}

  bool take() override {
    const bool more = state_.feed.next(piece_);
    fraction_ = state_.feed.fraction();
    return more;
  }

  void process() override {
    block_.reshape(shape_, 0);
    encoder_.begin();
    naming_bad_row([&] { piece_->encode(encoder_, block_); });
    encoder_.end(block_);
    consumer_->process(block_);
  }

  void deliver() override {
    state_.diagnostics.collect(encoder_.diagnostics(), [&](std::size_t row) { return piece_->place(row); });
    if (state_.ids != nullptr) state_.ids->add(encoder_.diagnostics().ids);
    naming_bad_row([&] { consumer_->deliver(block_); });
    state_.rows += block_.size();
  }

  void follow_up() override { consumer_->follow_up(block_); }

  void report() override {
    report_progress(state_.context, {.stage = Progress::Stage::kReading,
                                     .fraction = fraction_,
                                     .rows = state_.rows,
                                     .seconds = now() - state_.start});
  }

  void wait() override { state_.feed.wait(); }
  void abandon() override { state_.feed.abandon(); }

 private:
  template <typename Action>
  void naming_bad_row(const Action& action) const {
    try {
      action();
    } catch (const RowError& error) {
      throw InputError(format_message("{}: {}", piece_->place(error.row), error.message()));
    }
  }

  ReadState& state_;
  Encoder encoder_;
  std::unique_ptr<BlockConsumer> consumer_;
  std::unique_ptr<Piece> piece_;
  double fraction_ = 0;
  RowShape shape_;
  Rows block_;
};

}  // namespace

std::uint64_t read_feed(const Source& source, Feed& feed, const ReadPlan& plan, const ConsumerFactory& consumers,
                        const Context& context) {
  ReadState state{feed, ReadDiagnostics(plan.schema), context, plan.ids};
  run_pipeline(plan.threads,
               [&] { return std::make_unique<EncodingStage>(state, plan, source.skips_bad_rows, consumers()); });
  feed.notices.finish(context);
  state.diagnostics.finish(source.name(), context);
  if (plan.skipped != nullptr) *plan.skipped += state.diagnostics.bad_rows();
  return state.rows;
}

}  // namespace shoal
