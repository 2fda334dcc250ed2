#include "train/retrieval_learner.h"

#include <bit>
#include <cmath>

#include "base/cpu.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "kernels/broadcast.h"
#include "kernels/sampled_softmax.h"
#include "model/scorer.h"

namespace shoal {
namespace {

/// Takes some rows through one tower as a single tile, and keeps what the backward pass needs.
class TowerPass {
 public:
  explicit TowerPass(const Tower& tower)
      : runner_(tower.network(), Precision::kFp32),
        keys_(tower.make_keys()),
        firsts_(keys_.size()),
        dim_(tower.dim()) {}

  /// Adds the keys that the rows have in a table to `all`. The rows must last until the step ends.
  void add_keys(const Rows& rows, std::size_t table, Buffer<std::uint64_t>& all) {
    rows_ = &rows;
    firsts_[table] = all.size();
    all.append(keys_[table].gather(rows, {0, rows.size()}));
  }

  /// Each table has a lookup of `all` its keys.
  void forward(const float* weights, std::span<const Lookup* const> lookups, DropoutSeeds noise) {
    values_.resize(rows_->size() * dim_);
    gradients_.resize(values_.size());
    if (rows_->size() == 0) return;
    tile_ = make_tile(*rows_, {0, rows_->size()}, keys_, lookups, inputs_);
    tile_.noise = noise;
    for (std::size_t table = 0; table < inputs_.size(); ++table) {
      inputs_[table].slots += firsts_[table];
      inputs_[table].list_slots += firsts_[table];
    }
    runner_.forward(weights, tile_, values_.data());
  }

  void backward(float* weight_gradients, std::span<float* const> row_gradients) {
    if (rows_->size() > 0) runner_.backward(tile_, gradients_.data(), weight_gradients, row_gradients);
  }

  std::span<const float> values() const { return values_; }
  kernels::ConstMatrix vectors(Range range) const {
    return {values_.data() + range.begin * dim_, range.size(), dim_, dim_};
  }
  kernels::Matrix gradients(Range range) { return {gradients_.data() + range.begin * dim_, range.size(), dim_, dim_}; }

 private:
  NetworkRunner runner_;
  std::vector<TableKeys> keys_;
  std::vector<std::size_t> firsts_;  ///< In each table, the rows' keys are those from this place on.
  std::size_t dim_;
  const Rows* rows_ = nullptr;
  std::vector<TableInput> inputs_;
  Tile tile_;
  Buffer<float> values_;
  Buffer<float> gradients_;
};

/// Takes one replica's training steps with a two-tower model, and finds the top items of validation queries.
///
/// A step's candidates are the items of the whole batch, and then those drawn from the catalogue. Each replica computes
/// the vectors of its share of both. The replicas exchange those, score their own users against all, and exchange the
/// candidates' gradients.
class RetrievalLearner final : public Learner {
 public:
  RetrievalLearner(Exchange& exchange, std::size_t replica, const RetrievalTask& task)
      : task_(task),
        group_(exchange.group()),
        replica_(replica),
        exchange_(exchange, replica),
        item_id_(task.model.schema.id_of(Side::kItem)),
        dim_(task.user_tower.dim()),
        negatives_(static_cast<std::size_t>(task.options.model.negatives)),
        users_(task.user_tower),
        chosen_(task.item_tower),
        drawn_(task.item_tower),
        drawn_rows_(task.items.shape()),
        lookups_(task.model.network->graph().inputs().tables.size()),
        row_gradients_(lookups_.size()),
        weights_(exchange_.layers().weights().size()),
        user_scorer_(task.model, weights_.data(), exchange_.averaged_tables(), Precision::kFp32, &task.user_tower),
        item_scorer_(task.model, weights_.data(), exchange_.averaged_tables(), Precision::kFp32, &task.item_tower),
        threads_(task.threads),
        pool_(task.threads) {
    // Hosts may differ in their replicas, so each draws the share of its workers.
    const Range of_worker = share({0, negatives_}, group_.number_of(replica), group_.hosts().workers());
    own_draws_ = share(of_worker, replica % group_.threads(), group_.threads());
  }

  double step(const Rows& rows, const StepInfo& info) override {
    const FlushDenormals flush;
    const ReplicaStep step = info.replica_step(false);
    const PhaseScope looking_up(Phase::kLookup);
    choose_candidates(rows, info);
    pull(rows, step);

    Stopwatch::enter(Phase::kForward);
    const float* weights = exchange_.layers().weights().data();
    const Random noise = Random(task_.options.loop.seed, Stream::kDropout).at(info.steps_taken);
    users_.forward(weights, lookups_, {noise, places_.data()});
    chosen_.forward(weights, lookups_, {noise, places_.data()});
    drawn_.forward(weights, lookups_, {noise, places_.data() + rows.size()});
    Stopwatch::enter(Phase::kExchange);
    gather_candidates(info);
    Stopwatch::enter(Phase::kBackward);
    const double loss = run_softmax(rows, info);
    Stopwatch::enter(Phase::kExchange);
    sum_candidate_gradients(rows.size());

    Stopwatch::enter(Phase::kBackward);
    float* gradients = exchange_.layers().fresh_gradients(0).data();
    for (TowerPass* pass : {&users_, &chosen_, &drawn_}) pass->backward(gradients, row_gradients_);
    exchange_.layers().ready(0, 0);
    exchange_.end_step(step);
    return loss;
  }

  void flush() override { exchange_.flush(); }

  void synchronize() override {
    flush();
    std::ranges::copy(exchange_.layers().average(), weights_.begin());
  }

  void begin_scoring() override {
    constexpr std::size_t kPieceItems = 4096;
    const Range mine = share({0, task_.items.size()}, replica_, group_.replicas(), kernels::Panels::kVectors);
    for (std::size_t first = mine.begin; first < mine.end; first += kPieceItems) {
      group_.heartbeat(replica_);
      const Range range{first, std::min(first + kPieceItems, mine.end)};
      task_.item_vectors.set(first, vectors_of(item_scorer_, task_.items, range));
    }
    group_.barrier(replica_);
  }

  void score(const Rows& rows, Range range, const Outputs& outputs) override {
    const std::size_t top = std::min(static_cast<std::size_t>(task_.options.loop.top.value()), task_.items.size());
    const kernels::ConstMatrix queries = vectors_of(user_scorer_, rows, {0, rows.size()});
    std::vector<kernels::TopK> tops;
    for (const std::uint64_t query : rows.groups) tops.emplace_back(top, task_.retrieval.seen.of(query));
    pool_.run([&](std::size_t thread) {
      const Range mine = share({0, rows.size()}, thread, pool_.size());
      kernels::find_top({queries.row(mine.begin), mine.size(), dim_, dim_}, task_.item_vectors,
                        std::span(tops).subspan(mine.begin, mine.size()));
    });
    const kernels::Matrix out = outputs.rows(range, top);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::vector<kernels::Match> found = tops[row].finish();
      for (std::size_t i = 0; i < top; ++i)
        out.row(row)[i] = std::bit_cast<float>(i < found.size() ? found[i].number : RetrievalTask::kNoItem);
    }
  }

 private:
  /// What one of the replica's threads needs for its part of the softmax.
  struct alignas(kCacheLine) Thread {
    kernels::SampledSoftmax softmax;
    double loss = 0;
  };

  void choose_candidates(const Rows& rows, const StepInfo& info) {
    places_.assign(info.places.begin(), info.places.end());
    numbers_.clear();
    for (std::size_t row = 0; row < rows.size(); ++row)
      numbers_.push_back(task_.retrieval.catalog->ids.find(item_id_.keys_in(rows, row)[0]));
    const Random draws = Random(task_.options.loop.seed, Stream::kCatalog).at(info.steps_taken);
    drawn_rows_.resize(0);
    drawn_rows_.resize(own_draws_.size());
    for (std::size_t draw = own_draws_.begin; draw < own_draws_.end; ++draw) {
      places_.push_back(static_cast<std::uint32_t>(info.batch_rows + draw));
      numbers_.push_back(static_cast<std::uint32_t>(draws.bits(draw) % task_.items.size()));
      drawn_rows_.copy_row(draw - own_draws_.begin, task_.items, numbers_.back());
    }
  }

  void pull(const Rows& rows, const ReplicaStep& step) {
    for (std::size_t i = 0; i < lookups_.size(); ++i) {
      keys_.resize(0);
      users_.add_keys(rows, i, keys_);
      chosen_.add_keys(rows, i, keys_);
      drawn_.add_keys(drawn_rows_, i, keys_);
      lookups_[i] = &exchange_.table(i).pull(keys_, step);
      row_gradients_[i] = exchange_.table(i).fresh_gradients(*lookups_[i]).data();
    }
    Stopwatch::enter(Phase::kExchange);
    exchange_.layers().pull(step);
  }

  void gather_candidates(const StepInfo& info) {
    // A logit is corrected by how often its item is expected among the candidates.
    const double of_a_row = static_cast<double>(info.batch_rows) / task_.train_rows;
    const double of_draws = static_cast<double>(negatives_) / static_cast<double>(task_.items.size());
    offsets_.clear();
    for (const std::uint32_t number : numbers_)
      offsets_.push_back(
          -std::log(static_cast<float>(of_a_row * static_cast<double>(task_.retrieval.counts[number]) + of_draws)));
    message_.clear();
    message_.put_array(places_)
        .put_array(numbers_)
        .put_array(offsets_)
        .put_array(chosen_.values())
        .put_array(drawn_.values());
    candidates_.resize(info.batch_rows + negatives_, dim_);
    for (const std::string_view message : task_.gather(replica_, message_.bytes())) {
      Reader items(message);
      const std::span<const std::uint32_t> places = items.array<std::uint32_t>();
      const std::span<const std::uint32_t> numbers = items.array<std::uint32_t>(places.size());
      const std::span<const float> offsets = items.array<float>(places.size());
      for (std::size_t i = 0; !items.rest().empty();) {
        const std::span<const float> vectors = items.array<float>();
        for (std::size_t at = 0; at < vectors.size(); at += dim_, ++i)
          candidates_.set(places[i], numbers[i], offsets[i], &vectors[at]);
      }
    }
    candidates_.finish();
  }

  double run_softmax(const Rows& rows, const StepInfo& info) {
    pool_.run([&](std::size_t thread) {
      const FlushDenormals flush;
      const Range mine = share({0, rows.size()}, thread, pool_.size());
      threads_[thread].loss =
          threads_[thread].softmax.run({users_.vectors(mine), places_.data() + mine.begin,
                                        rows.weighted ? rows.weights.data() + mine.begin : nullptr},
                                       candidates_, static_cast<float>(task_.options.model.temperature),
                                       1 / static_cast<float>(info.batch_rows), users_.gradients(mine));
    });
    const kernels::Matrix total = threads_[0].softmax.candidate_gradients();
    double loss = threads_[0].loss;
    for (Thread& other : std::span(threads_).subspan(1)) {
      kernels::copy_or_add(total.rows, {other.softmax.candidate_gradients()}, true, {total});
      loss += other.loss;
    }
    return loss;
  }

  void sum_candidate_gradients(std::size_t rows) {
    const kernels::ConstMatrix own = threads_[0].softmax.candidate_gradients();
    bool adds = false;
    for (const std::string_view message :
         task_.gather(replica_, bytes_of(std::span(own.data, own.rows * own.stride)))) {
      const kernels::ConstMatrix all{reinterpret_cast<const float*>(message.data()), own.rows, dim_, own.stride};
      kernels::copy_or_add(rows, {all, places_.data()}, adds, {chosen_.gradients({0, rows})});
      kernels::copy_or_add(own_draws_.size(), {all, places_.data() + rows}, adds,
                           {drawn_.gradients({0, own_draws_.size()})});
      adds = true;
    }
  }

  kernels::ConstMatrix vectors_of(Scorer& scorer, const Rows& rows, Range range) {
    scored_.resize(range.size() * dim_);
    scorer.score(rows, range, scored_.data());
    return {scored_.data(), range.size(), dim_, dim_};
  }

  const RetrievalTask& task_;
  const ReplicaGroup& group_;
  std::size_t replica_;
  Exchange::Replica exchange_;
  Field item_id_;
  std::size_t dim_;
  std::size_t negatives_;
  Range own_draws_;

  TowerPass users_;
  TowerPass chosen_;  ///< This has the items of the replica's rows.
  TowerPass drawn_;
  Rows drawn_rows_;
  // Each of the replica's own candidates has its place among all, its number in the catalogue, and its logit's offset.
  std::vector<std::uint32_t> places_;
  std::vector<std::uint32_t> numbers_;
  std::vector<float> offsets_;
  Buffer<std::uint64_t> keys_;
  std::vector<const Lookup*> lookups_;
  std::vector<float*> row_gradients_;
  Writer message_;
  kernels::Candidates candidates_;

  std::vector<float> weights_;  ///< The scorers use these dense parameters, which are averaged if the run averages.
  Scorer user_scorer_;
  Scorer item_scorer_;
  Buffer<float> scored_;
  std::vector<Thread> threads_;
  ThreadPool pool_;
};

}  // namespace

RetrievalTask::RetrievalTask(const ReplicaGroup& group, const FrozenModel& blank, const TrainingData& data,
                             const TrainOptions& train_options, std::size_t replica_threads)
    : model(blank),
      retrieval(*data.retrieval),
      options(train_options),
      threads(replica_threads),
      train_rows(static_cast<double>(data.train_rows)),
      user_tower(blank, Side::kUser),
      item_tower(blank, Side::kItem),
      items(retrieval.catalog->rows.shape()),
      gather(group, &group.meter().dense_bytes) {
  items.append(retrieval.catalog->rows);
  blank.preprocessor.apply(items);
  const std::size_t count = data.valid_rows > 0 ? items.size() : 0;
  const std::size_t dim = item_tower.dim();
  item_vectors = {group.arena().make_array<float>(kernels::Panels::floats_for(count, dim)).data(), count, dim};
}

std::unique_ptr<Learner> make_retrieval_learner(Exchange& exchange, std::size_t replica, const RetrievalTask& task) {
  return std::make_unique<RetrievalLearner>(exchange, replica, task);
}

}  // namespace shoal
