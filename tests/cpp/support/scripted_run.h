#pragma once

#include <functional>

#include "cluster/local_executor.h"
#include "support/helpers.h"
#include "train/loop.h"

namespace shoal {

/// Runs the real loop and real workers on a model whose behaviour a test dictates. Each row's key is its number.
class ScriptedRun final : public Trainable {
 public:
  ScriptedRun(std::size_t workers, std::size_t threads, std::size_t rows, const std::vector<float>& valid_labels = {})
      : group(arena, workers, threads, false),
        train_({.key_width = 1}),
        valid_({.key_width = 1}),
        steps_(arena.make<std::atomic<std::uint64_t>>()) {
    for (Rows* set : {&train_, &valid_}) {
      set->resize(set == &train_ ? rows : valid_labels.size());
      for (std::size_t i = 0; i < set->size(); ++i) {
        set->keys[i] = i;
        set->labels[i] = set == &train_ ? 0 : valid_labels[i];
      }
    }
  }

  TrainReport run(const LoopOptions& options, const std::vector<Callback*>& callbacks = {},
                  const Context& context = {}) {
    const RowStore train(train_);
    const RowStore valid(valid_);
    const LocalRows own{train, {}, train.size()};
    const ReplicaRunner runner(group, own, valid, options);
    TrainReport report;
    LocalExecutor executor(group, runner, *this, timeout, context);
    TrainingCost cost;
    report.stop_reason = Loop({options, train_.size(), valid_.size(), own.epoch_batches(options), callbacks}, executor,
                              *this, *snapshot_hooks, context, position, cost)
                             .run();
    position.fill(report);
    return report;
  }

  std::unique_ptr<Learner> make_learner(std::size_t replica) override {
    return std::make_unique<ScriptedLearner>(*this, replica);
  }
  void save(const fs::path& /*folder*/, bool /*overwrite*/) const override {
    ADD_FAILURE() << "the loop saves nothing";
  }
  void adopt(const fs::path& /*folder*/) override { ADD_FAILURE() << "the loop loads nothing"; }
  void keep() override { kept_at.push_back(steps_); }

  Arena arena;
  ReplicaGroup group;
  double timeout = 60;
  Position position;
  std::shared_ptr<SnapshotHooks> snapshot_hooks = std::make_shared<SnapshotHooks>();
  /// Takes a step in a worker, and returns the sum of the losses.
  std::function<double(std::size_t replica, const Rows&, const StepInfo&)> on_step = [](auto&&...) { return 0; };
  /// Scores a validation row in a worker.
  std::function<float(std::size_t row, std::uint64_t steps_taken)> logit = [](auto&&...) { return 0; };
  std::vector<std::uint64_t> kept_at;

 private:
  /// Passes one replica's steps and scoring to the test's functions.
  class ScriptedLearner final : public Learner {
   public:
    ScriptedLearner(ScriptedRun& run, std::size_t replica) : run_(run), replica_(replica) {}

    double step(const Rows& rows, const StepInfo& info) override {
      const double loss = run_.on_step(replica_, rows, info);
      run_.group.barrier(replica_);
      if (replica_ == 0) run_.steps_ = info.steps_taken + 1;
      return loss;
    }

    void score(const Rows& rows, Range range, const Outputs& outputs) override {
      float* logits = outputs.rows(range, 1).data;
      for (const std::uint64_t key : rows.keys) *logits++ = run_.logit(key, run_.steps_);
    }

   private:
    ScriptedRun& run_;
    std::size_t replica_;
  };

  Rows train_;
  Rows valid_;
  std::atomic<std::uint64_t>& steps_;
};

}  // namespace shoal
