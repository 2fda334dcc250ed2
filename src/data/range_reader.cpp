#include "data/range_reader.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "base/report.h"

namespace shoal {
namespace {

struct Reading {
  const std::string& name;
  Range rows;
  const RangeEncoder& encode;
  const Context& context;
  Audit audit;
  std::size_t taken = rows.begin;
  double start = now();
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
    range_ = {reading_.taken, std::min(reading_.taken + kBlockRows, reading_.rows.end)};
    reading_.taken = range_.end;
    return range_.size() > 0;
  }

  void process() override {
    block_.resize(range_.size());
    reading_.encode(range_, encoder_, block_);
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
  Reading& reading_;
  Encoder encoder_;
  std::unique_ptr<BlockConsumer> consumer_;
  Range range_;
  Rows block_;
};

}  // namespace

std::uint64_t read_ranges(const std::string& name, std::size_t rows, const RangeEncoder& encode, const ReadPlan& plan,
                          const ConsumerFactory& consumers, const Context& context) {
  Reading reading{name, share({0, rows}, plan.part, plan.parts), encode, context, Audit(plan.schema)};
  run_pipeline(plan.threads, [&] { return std::make_unique<RangeStage>(reading, plan.schema, consumers()); });
  reading.audit.finish(name, context);
  return reading.rows.size();
}

std::string row_place(const std::string& name, std::size_t row) { return fmt::format("{}, row {}", name, row); }

}  // namespace shoal
