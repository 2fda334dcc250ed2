#include "prepare/stream_rows.h"

#include <numeric>

#include "base/clock.h"

namespace shoal {

/// Joins and preprocesses each block on a reading thread, and adds it to the part in order.
class StreamRows::Consumer final : public BlockConsumer {
 public:
  Consumer(StreamRows& owner, Joiner::Misses& total) : owner_(owner), total_(total) {}

  void process(Rows& block) override {
    owner_.joiner_.apply(block, own_ = {});
    owner_.preprocessor_.apply(block);
  }

  void deliver(const Rows& block) override {
    total_.add(own_);
    owner_.part_.append(block);
  }

 private:
  StreamRows& owner_;
  Joiner::Misses& total_;
  Joiner::Misses own_;
};

StreamRows::StreamRows(DataStream& stream, const TrainingData& data, const PassContext& passes)
    : stream_(stream),
      preprocessor_(data.preprocessor),
      joiner_(data.schema, data.preprocessor.joins.get()),
      plan_{.schema = joiner_.keyed_schema(), .threads = passes.threads, .with_weight = true, .skipped = &skipped_},
      shape_(data.schema.shape()),
      limits_(passes.limits),
      caller_(passes.context),
      context_{.cancelled = caller_.cancelled, .warn = [this](const Message& warning) { pass_on(warning); }} {
  shape_.weighted = plan_.shape().weighted;
  shape_.dense_width = preprocessor_.dense_width();
}

bool StreamRows::peek(std::size_t most, Rows& rows) {
  while (used_ >= part_.size()) {
    if (!read_part()) return false;
  }
  part_.read({used_, std::min<std::uint64_t>(used_ + most, part_.size())}, rows);
  if (mean_weight_ == 0 && rows.weighted) {
    Rows first;
    part_.read({used_, std::min<std::uint64_t>(used_ + part_.piece_rows(), part_.size())}, first);
    mean_weight_ = std::accumulate(first.weights.begin(), first.weights.end(), 0.0) / static_cast<double>(first.size());
  }
  for (float& weight : rows.weights) weight = mean_weight_ > 0 ? static_cast<float>(weight / mean_weight_) : 0;
  return true;
}

bool StreamRows::read_part() {
  part_ = RowStore(shape_, limits_);
  used_ = 0;
  Joiner::Misses misses;
  const std::optional<std::uint64_t> used = stream_.next(
      plan_, [&] { return std::make_unique<Consumer>(*this, misses); }, context_);
  if (!used) {
    part_ = RowStore();
    return false;
  }
  used_ = *used;
  joiner_.warn_of(misses, part_.size(), stream_.name(), context_);
  return true;
}

void StreamRows::pass_on(const Message& warning) {
  constexpr int kMostInAMinute = 10;
  if (now() > warnings_since_ + 60 || warnings_ == 0) warnings_since_ = now(), warnings_ = 0;
  if (++warnings_ <= kMostInAMinute) warn(caller_, warning);
  if (warnings_ == kMostInAMinute + 1)
    warn(caller_, "further warnings about the rows are left out for up to a minute.");
}

Json StreamRows::position() const { return {{"files", stream_.position(used_)}, {"mean_weight", mean_weight_}}; }

void StreamRows::restore(const Json& position) {
  mean_weight_ = position.is_null() ? mean_weight_ : position.at("mean_weight").get<double>();
  if (!stream_.restore(position.is_null() ? position : position.at("files"))) return;
  part_ = RowStore();
  used_ = 0;
}

}  // namespace shoal
