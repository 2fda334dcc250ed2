#include "train/scoring.h"

#include <fmt/format.h>

#include "base/report.h"
#include "data/cells.h"
#include "model/loss.h"
#include "model/scorer.h"
#include "train/metrics.h"

namespace shoal {
namespace {

/// Finds the sparse columns in which training saw none of the ids, as when they are now spelled another way.
class UnseenColumns {
 public:
  explicit UnseenColumns(const FrozenModel& model) : table_(model.table) {
    for (const Field& field : model.schema.fields()) {
      const Column& column = model.schema.columns[field.column];
      // New days come with new folders.
      if (column.origin == Column::Origin::kFile && column.role != Role::kTime)
        suspects_.push_back({field.name, field.first, ColumnKeys(field.name).missing()});
    }
  }

  /// A column is cleared by its first known id, so this costs little.
  void check(const Rows& block) {
    const auto is_cleared = [&](Suspect& suspect) {
      for (std::size_t row = 0; row < block.size(); ++row) {
        const std::uint64_t key = block.keys[row * block.key_width + suspect.column];
        if (key == suspect.missing_key) continue;
        const float* found = nullptr;
        table_.find({&key, 1}, &found);
        if (found != nullptr) return true;
        ++suspect.unseen;
      }
      return false;
    };
    for (Suspect& suspect : suspects_) suspect.cleared = suspect.cleared || is_cleared(suspect);
  }

  void report(std::string_view origin, const Context& context) const {
    constexpr std::uint64_t kEnoughToTell = 100;
    for (const Suspect& suspect : suspects_) {
      if (suspect.cleared || suspect.unseen < kEnoughToTell) continue;
      warn(context,
           fmt::format("{}: the model knows none of the ids in column {}. Are they written as they were in training?",
                       origin, in_quotes(suspect.name)));
    }
  }

 private:
  struct Suspect {
    std::string name;
    std::size_t column;
    std::uint64_t missing_key;
    std::uint64_t unseen = 0;
    bool cleared = false;
  };

  const Table& table_;
  std::vector<Suspect> suspects_;
};

class BlockScorer final : public BlockConsumer {
 public:
  BlockScorer(const FrozenModel& model, const ScoredBlocks& use)
      : preprocessor_(model.preprocessor),
        scorer_(*model.network, model.weights.data(), model.table, model.schema.unknown_keys()),
        use_(use) {}

  void process(Rows& block) override {
    preprocessor_.apply(block);
    logits_.resize(block.size());
    scorer_.score(block, {0, block.size()}, logits_.data());
    for (std::size_t row = 0; row < block.size(); ++row)
      logits_[row] = std::isnan(block.labels[row]) ? NAN : logits_[row];
  }

  void deliver(const Rows& block) override { use_(block, logits_); }

 private:
  const Preprocessor& preprocessor_;
  Scorer scorer_;
  const ScoredBlocks& use_;
  Buffer<float> logits_;
};

}  // namespace

std::uint64_t score_source(const FrozenModel& model, const Source& source, bool with_label, std::size_t threads,
                           const Context& context, const ScoredBlocks& use) {
  UnseenColumns unseen(model);
  const ScoredBlocks check_and_use = [&](const Rows& block, std::span<const float> logits) {
    unseen.check(block);
    use(block, logits);
  };
  const ConsumerFactory consumers = [&] { return std::make_unique<BlockScorer>(model, check_and_use); };
  const std::uint64_t rows =
      source.read({.schema = model.schema, .with_label = with_label, .threads = threads, .keeps_bad_rows = !with_label},
                  consumers, context);
  unseen.report(source.name(), context);
  return rows;
}

std::vector<float> predict_source(const FrozenModel& model, const Source& source, std::size_t threads,
                                  const Context& context) {
  std::vector<float> predictions;
  score_source(model, source, false, threads, context, [&](const Rows& /*block*/, std::span<const float> logits) {
    for (const float logit : logits) predictions.push_back(sigmoid(logit));
  });
  return predictions;
}

Metrics evaluate_source(const FrozenModel& model, const Source& source, std::size_t threads, const Context& context,
                        bool saves_memory) {
  MetricsAccumulator accumulator(saves_memory);
  score_source(model, source, true, threads, context,
               [&](const Rows& block, std::span<const float> logits) { accumulator.add(logits, block.labels.data()); });
  const Metrics metrics = accumulator.finish();
  if (metrics.rows == 0) throw_empty(source);
  if (!metrics.auc) warn(context, "the rows are all of one class, so AUC is undefined.");
  return metrics;
}

}  // namespace shoal
