#include "train/builtin_learner.h"

#include <algorithm>
#include <utility>

#include "base/cpu.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "model/heads.h"
#include "model/listwise_loss.h"
#include "model/scorer.h"
#include "model/table_keys.h"
#include "train/batch_sum.h"

namespace shoal {
namespace {

/// Takes one replica's training steps with a built-in model: it pulls the weights, runs the forward and backward passes
/// in tiles on its threads, and hands the gradients to the exchange.
class BuiltinLearner final : public Learner {
 public:
  BuiltinLearner(Exchange& exchange, std::size_t replica, const FrozenModel& model, const LearnerSettings& settings)
      : group_(exchange.group()),
        replica_(replica),
        looks_ahead_(exchange.plan().sparse != Strategy::kAllReduce),
        exchange_(exchange, replica),
        dropout_(settings.seed, Stream::kDropout),
        logit_offset_(settings.logit_offset),
        listwise_(settings.listwise),
        pointwise_weight_(settings.pointwise_weight),
        heads_(model.heads),
        outputs_(count_outputs(heads_)),
        plan_(model.network->plan()),
        matrices_(model.network->layout().matrices()),
        normalizes_(model.network->graph().has<op::BatchNorm>()),
        has_noise_(normalizes_ || model.network->graph().has<op::Dropout>()),
        batch_sum_(settings.batch_sums, replica, settings.threads),
        average_(settings.has_average ? exchange_.layers().weights().size() : 0),
        scorer_(model, settings.has_average ? average_.data() : exchange_.layers().weights().data(),
                exchange_.averaged_tables()),
        keys_(TableKeys::all_of(model)),
        next_keys_(TableKeys::all_of(model)),
        lookups_(keys_.size()),
        row_gradients_(lookups_.size()),
        threads_(settings.threads),
        pool_(settings.threads) {
    pool_.run([&](std::size_t thread) {
      threads_[thread].runner.emplace(*model.network, settings.precision);
      threads_[thread].own_row_gradients.resize(thread == 0 ? 0 : lookups_.size());
    });
  }

  bool looks_ahead() const override { return looks_ahead_; }

  double step(const Rows& rows, const StepInfo& given) override {
    StepInfo info = given;
    if (info.scores != nullptr && !average_.empty()) {
      // The forward pass of training cannot give these scores, because it does not use the average.
      const PhaseScope scoring(Phase::kForward);
      read_average();
      scorer_.score(rows, std::exchange(info.scores, nullptr));
    }
    for (ReplicaStep own = info.replica_step(false);; own.is_retry = true) {
      const double loss = compute_gradients(rows, info, own);
      if (exchange_.end_step(own)) return loss;
    }
  }

  void flush() override { exchange_.flush(); }

  void synchronize() override {
    flush();
    if (!average_.empty()) read_average();
  }

  void score(const Rows& rows, Range range, const Outputs& outputs) override {
    scorer_.score(rows, outputs.rows(range, outputs_).data);
  }

 private:
  /// The network runner and the buffers of one of the replica's threads.
  struct alignas(kCacheLine) Thread {
    std::optional<NetworkRunner> runner;
    std::vector<TableInput> inputs;
    std::vector<Buffer<float>> own_row_gradients;  ///< The first thread has none, and adds to the accessors' own.
    std::vector<float*> row_gradients;             ///< The thread adds each table's gradients here.
    double loss = 0;
    Buffer<float> outputs;
    Buffer<float> output_gradients;
  };

  void read_average() { std::ranges::copy(exchange_.layers().average(), average_.begin()); }

  double compute_gradients(const Rows& rows, const StepInfo& info, const ReplicaStep& step) {
    const PhaseScope looking_up(Phase::kLookup);
    for (std::size_t i = 0; i < lookups_.size(); ++i) {
      TableAccessor& table = exchange_.table(i);
      lookups_[i] = &table.pull(keys_[i].gather(rows, {0, rows.size()}), step);
      if (const Rows* next = info.next_rows) table.look_ahead(next_keys_[i].gather(*next, {0, next->size()}), step);
      row_gradients_[i] = table.fresh_gradients(*lookups_[i]);
    }
    Stopwatch::enter(Phase::kExchange);
    exchange_.layers().pull(step);
    Stopwatch::enter(Phase::kBackward);

    pool_.run([&](std::size_t thread) {
      clear_row_gradients(threads_[thread]);
      batch_sum_.take_part([&] { run_tiles(thread, rows, info); });
    });
    if (pool_.size() > 1) pool_.run([&](std::size_t thread) { add_row_gradients(thread); });
    double loss = 0;
    for (const Thread& thread : threads_) loss += thread.loss;
    return loss;
  }

  void run_tiles(std::size_t thread, const Rows& rows, const StepInfo& info) {
    const FlushDenormals flush;
    Thread& own = threads_[thread];
    LayerAccessor& layers = exchange_.layers();
    const float* weights = layers.weights().data();
    const float scale = 1 / static_cast<float>(info.batch_rows);
    const auto uncut = [&](Range range) { return listwise_ ? whole_groups(rows, range) : range; };
    const Range mine = uncut(share({0, rows.size()}, thread, pool_.size()));
    float* gradients = layers.fresh_gradients(thread, matrices_.first(mine.size() > 0 ? matrices_.size() : 0)).data();
    // The others wait for this thread's sums even if it has no rows.
    const std::size_t tiles = normalizes_ ? 1 : divide_up(mine.size(), most_tile_rows(plan_, rows));
    own.loss = 0;
    for (std::size_t index = 0; index < tiles; ++index) {
      group_.heartbeat(replica_);
      Stopwatch::enter(Phase::kForward);
      const Range range = uncut(share(mine, index, tiles));
      if (index > 0 && range.size() == 0) continue;  // A group of an earlier tile reaches over this one.
      Tile tile = make_tile(rows, range, keys_, lookups_, own.inputs);
      tile.is_first = index == 0;
      tile.has_same_weights = !tile.is_first;
      own.outputs.resize(range.size() * outputs_);
      own.output_gradients.resize(own.outputs.size());
      if (info.scores != nullptr && has_noise_) {
        own.runner->forward(weights, tile, own.outputs.data());
        note_scores(own.outputs, info.scores + range.begin * outputs_);
      }
      if (normalizes_) tile.sum_over_batch = [this, thread](std::span<double> values) { batch_sum_(thread, values); };
      tile.noise = DropoutSeeds{dropout_.at(info.steps_taken), info.places.data() + range.begin};
      if (range.end == mine.end)
        tile.on_gradients = [&layers, thread](std::size_t first) { layers.ready(thread, first); };
      own.runner->forward(weights, tile, own.outputs.data());
      if (info.scores != nullptr && !has_noise_) note_scores(own.outputs, info.scores + range.begin * outputs_);
      calibrate(heads_, own.outputs);
      for (float& output : own.outputs) output += logit_offset_;
      if (listwise_) {
        add_listwise_losses(heads_, rows, range, own.outputs.data(), pointwise_weight_, scale, own.loss,
                            own.output_gradients.data());
      } else {
        add_losses(heads_, rows, range, own.outputs.data(), scale, own.loss, own.output_gradients.data());
      }
      Stopwatch::enter(Phase::kBackward);
      calibrate_backward(heads_, own.output_gradients);
      own.runner->backward(tile, own.output_gradients.data(), gradients, own.row_gradients);
    }
    layers.ready(thread, 0);
  }

  void note_scores(std::span<const float> outputs, float* scores) const {
    std::ranges::copy(outputs, scores);
    to_scores(heads_, {scores, outputs.size()});
  }

  void clear_row_gradients(Thread& thread) const {
    thread.row_gradients.clear();
    for (const std::span<float> total : row_gradients_) thread.row_gradients.push_back(total.data());
    for (std::size_t table = 0; table < thread.own_row_gradients.size(); ++table) {
      Buffer<float>& own = thread.own_row_gradients[table];
      own.resize(row_gradients_[table].size());
      std::fill(own.begin(), own.end(), 0.0F);
      thread.row_gradients[table] = own.data();
    }
  }

  void add_row_gradients(std::size_t thread) const {
    for (std::size_t table = 0; table < row_gradients_.size(); ++table) {
      const std::span<float> total = row_gradients_[table];
      const Range mine = share({0, total.size()}, thread, pool_.size(), kCacheLine / sizeof(float));
      for (const Thread& other : std::span(threads_).subspan(1)) {
        const float* theirs = other.row_gradients[table];
        for (std::size_t i = mine.begin; i < mine.end; ++i) total[i] += theirs[i];
      }
    }
  }

  const ReplicaGroup& group_;
  std::size_t replica_;
  bool looks_ahead_;
  Exchange::Replica exchange_;
  Random dropout_;
  float logit_offset_;
  bool listwise_;
  float pointwise_weight_;
  const Heads& heads_;
  std::size_t outputs_;
  const ExecutionPlan& plan_;
  std::span<const Range> matrices_;
  bool normalizes_;
  bool has_noise_;  ///< Whether training sees other outputs than prediction would give.
  BatchSum batch_sum_;
  std::vector<float> average_;  ///< The scorer uses this moving average of the dense parameters, unless it is empty.
  Scorer scorer_;
  std::vector<TableKeys> keys_;
  std::vector<TableKeys> next_keys_;             ///< These are for looking ahead.
  std::vector<const Lookup*> lookups_;           ///< Each table has one for the present step.
  std::vector<std::span<float>> row_gradients_;  ///< These are the accessors' gradients for those lookups.
  std::vector<Thread> threads_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Learner> make_builtin_learner(Exchange& exchange, std::size_t replica, const FrozenModel& model,
                                              const LearnerSettings& settings) {
  return std::make_unique<BuiltinLearner>(exchange, replica, model, settings);
}

}  // namespace shoal
