#include "train/retrieval_trainable.h"

#include <bit>

namespace shoal {
namespace {

/// A replica's threads share only the softmax, so there is one set of gradients.
BuiltinTrainable::Settings with_one_thread(BuiltinTrainable::Settings settings) {
  settings.threads = 1;
  return settings;
}

}  // namespace

RetrievalTrainable::RetrievalTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept,
                                       const TrainingData& data)
    : BuiltinTrainable(exchange, std::move(blank), with_one_thread(settings), kept),
      data_(data),
      task_(exchange.group(), this->blank(), data, settings.options, settings.threads) {}

std::unique_ptr<Learner> RetrievalTrainable::make_learner(std::size_t replica) {
  return make_retrieval_learner(exchange(), replica, task_);
}

void RetrievalTrainable::measure(const Scored& scored, TaskMetrics& /*metrics*/) {
  const RetrievalData& known = *data_.retrieval;
  std::vector<std::uint32_t> found(scored.outputs.columns);
  for (std::size_t row = 0; row < scored.outputs.rows; ++row) {
    std::transform(scored.outputs.row(row), scored.outputs.row(row) + found.size(), found.begin(),
                   [](float bits) { return std::bit_cast<std::uint32_t>(bits); });
    metrics_.add({found.begin(), std::ranges::find(found, RetrievalTask::kNoItem)},
                 known.relevant.of(scored.groups[row]), known.seen.of(scored.groups[row]));
  }
}

Metrics RetrievalTrainable::finish_measuring(TaskMetrics& /*metrics*/, const Hosts& hosts) {
  return std::exchange(metrics_, empty_metrics()).finish(data_.valid_rows, hosts);
}

RetrievalMetrics RetrievalTrainable::empty_metrics() const {
  return {data_.retrieval->catalog->ids, static_cast<std::size_t>(task_.options.loop.top.value_or(0))};
}

}  // namespace shoal
