#include "train/scoring.h"

#include "base/report.h"
#include "data/cells.h"
#include "model/loss.h"
#include "model/scorer.h"
#include "train/metrics.h"

namespace shoal {
namespace {

class BlockScorer final : public BlockConsumer {
 public:
  BlockScorer(const FrozenModel& model, const ScoredBlocks& use)
      : scaler_(model.scaler),
        scorer_(*model.network, model.weights.data(), model.table, unknown_keys(model.schema.names(Role::kSparse))),
        use_(use) {}

  void process(Rows& block) override {
    scaler_.apply(block);
    logits_.resize(block.size());
    scorer_.score(block, {0, block.size()}, logits_.data());
  }

  void deliver(const Rows& block) override { use_(block, logits_); }

 private:
  const Scaler& scaler_;
  Scorer scorer_;
  const ScoredBlocks& use_;
  Buffer<float> logits_;
};

}  // namespace

std::uint64_t score_source(const FrozenModel& model, const Source& source, bool with_label, std::size_t threads,
                           const Context& context, const ScoredBlocks& use) {
  const ConsumerFactory consumers = [&] { return std::make_unique<BlockScorer>(model, use); };
  return source.read({model.schema, with_label, threads}, consumers, context);
}

std::vector<float> predict_source(const FrozenModel& model, const Source& source, std::size_t threads,
                                  const Context& context) {
  std::vector<float> predictions;
  score_source(model, source, false, threads, context, [&](const Rows& /*block*/, std::span<const float> logits) {
    for (const float logit : logits) predictions.push_back(sigmoid(logit));
  });
  return predictions;
}

Metrics evaluate_source(const FrozenModel& model, const Source& source, std::size_t threads, const Context& context) {
  MetricsAccumulator accumulator;
  score_source(model, source, true, threads, context,
               [&](const Rows& block, std::span<const float> logits) { accumulator.add(logits, block.labels.data()); });
  const Metrics metrics = accumulator.finish();
  if (metrics.rows == 0) throw_empty(source);
  if (!metrics.auc) warn(context, "the rows are all of one class, so AUC is undefined.");
  return metrics;
}

}  // namespace shoal
