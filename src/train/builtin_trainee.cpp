#include "train/builtin_trainee.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cpu.h"
#include "data/cells.h"
#include "model/loss.h"
#include "model/model_folder.h"
#include "model/scorer.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr float kInitialEmbeddingBound = 0.01F;

std::vector<float> initial_weights(const Network& network, const BuiltinTrainee::Settings& settings) {
  std::vector<float> weights = network.layout().initial_weights(settings.seed);
  const double rate = settings.positive_rate;
  weights[network.output_bias()] = static_cast<float>(std::log(rate / (1 - rate)));
  return weights;
}

bool all_finite(std::span<const float> values) {
  unsigned faults = 0;
  for (const float value : values) faults |= std::isfinite(value) ? 0 : 1;
  return faults == 0;
}

}  // namespace

class BuiltinTrainee::LaneLearner final : public Learner {
 public:
  LaneLearner(BuiltinTrainee& trainee, std::size_t lane)
      : trainee_(trainee),
        lane_(lane),
        port_(trainee.table_, lane),
        pass_(trainee.blank_.network->make_pass(trainee.precision_)),
        scorer_(*trainee.blank_.network, trainee.layers_.weights().data(), trainee.table_.table(),
                unknown_keys(trainee.blank_.schema.names(Role::kSparse))) {}

  double step(const Rows& rows, const StepInfo& info) override {
    const FlushDenormals flush;
    const double loss = compute_gradients(rows, info);
    trainee_.group_.barrier(lane_);
    port_.update(info.steps_taken);
    trainee_.layers_.update(lane_, info.steps_taken);
    trainee_.group_.barrier(lane_);
    return loss;
  }

  void score(const Rows& rows, Range range, const Outputs& outputs) override {
    scorer_.score(rows, range, outputs.rows(range, 1).data);
  }

 private:
  double compute_gradients(const Rows& rows, const StepInfo& info) {
    const Lookup& lookup = port_.pull(rows.keys);
    const float* weights = trainee_.layers_.weights().data();
    float* gradients = trainee_.layers_.fresh_gradients(lane_);
    const float scale = 1 / static_cast<float>(info.batch_rows);
    double loss = 0;
    const std::size_t tiles = divide_up(rows.size(), Tile::kMostRows);
    for (std::size_t index = 0; index < tiles; ++index) {
      trainee_.group_.beat(lane_);
      const Range range = share({0, rows.size()}, index, tiles);
      Tile tile = make_tile(rows, range, lookup, 0);
      tile.noise = Noise{trainee_.dropout_.at(info.steps_taken), info.first_row + range.begin};
      pass_->forward(weights, tile, logits_.data());
      for (std::size_t i = 0; i < range.size(); ++i) {
        const float label = rows.labels[range.begin + i];
        loss += logistic_loss(logits_[i], label);
        logit_gradients_[i] = (sigmoid(logits_[i]) - label) * scale;
      }
      pass_->backward(weights, tile, logit_gradients_.data(), gradients, port_.gradients());
    }
    return loss;
  }

  BuiltinTrainee& trainee_;
  std::size_t lane_;
  SharedTable::Port port_;
  std::unique_ptr<Pass> pass_;
  Scorer scorer_;
  std::array<float, Tile::kMostRows> logits_{};
  std::array<float, Tile::kMostRows> logit_gradients_{};
};

BuiltinTrainee::BuiltinTrainee(const Group& group, FrozenModel blank, const Settings& settings)
    : group_(group),
      blank_(std::move(blank)),
      precision_(settings.precision),
      dropout_(settings.seed, Stream::kDropout),
      layers_(group, initial_weights(*blank_.network, settings), settings.optimizer),
      table_(group,
             {.width = blank_.network->table_width(), .seed = settings.seed, .initial_bound = kInitialEmbeddingBound},
             settings.sparse_optimizer) {}

std::unique_ptr<Learner> BuiltinTrainee::make_learner(std::size_t lane) {
  return std::make_unique<LaneLearner>(*this, lane);
}

std::shared_ptr<const FrozenModel> BuiltinTrainee::initial_model(std::span<const std::uint64_t> keys) {
  for (const std::uint64_t key : keys) table_.table().find_or_insert(key);
  keep();
  return kept_;
}

void BuiltinTrainee::save(const fs::path& folder, bool overwrite) const {
  if (!kept_) throw Error("memory ran out while it was copied.");
  save_model(*kept_, folder, overwrite);
}

void BuiltinTrainee::keep() {
  const GrowingTable& table = table_.table();
  bool finite = all_finite(layers_.weights());
  for (std::size_t shard = 0; shard < table.shards(); ++shard) {
    for (std::size_t row = 0; row < table.rows(shard); ++row)
      finite &= all_finite({table.row(shard, row).second, table.width()});
  }
  if (!finite) throw DivergedError("a weight is no longer finite. Lower --lr or --sparse-lr.");

  auto model = std::make_shared<FrozenModel>(blank_);
  model->weights.assign(layers_.weights().begin(), layers_.weights().end());
  kept_.reset();  // Two copies of the table at once could exhaust the memory.
  model->table = FrozenTable::copy_of(table, std::min(group_.lanes(), usable_cores()));
  kept_ = std::move(model);
}

}  // namespace shoal
