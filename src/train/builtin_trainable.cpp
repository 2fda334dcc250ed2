#include "train/builtin_trainable.h"

#include <cmath>

#include "model/model_folder.h"
#include "prepare/training_data.h"
#include "shoal/error.h"
#include "train/builtin_learner.h"
#include "train/builtin_parts.h"

namespace shoal {
namespace {

std::vector<float> initial_weights(const FrozenModel& blank, const BuiltinTrainable::Settings& settings) {
  std::vector<float> weights = blank.network->layout().initial_weights(settings.options.loop.seed);
  const double rate = settings.positive_rate;
  if (!blank.link.is_regression)
    weights[blank.network->graph().output_bias()->offset] = static_cast<float>(std::log(rate / (1 - rate)));
  return weights;
}

}  // namespace

BuiltinTrainable::BuiltinTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept)
    : exchange_(exchange), blank_(std::move(blank)), settings_(settings), kept_(kept) {
  const Network& network = *blank_.network;
  exchange.add_layers(
      {network.layout().parameters(), initial_weights(blank_, settings), layer_optimizers(network, settings.options)},
      settings.threads);
  exchange.add_table(table_spec(network, settings.options));
  if (network.graph().has<op::BatchNorm>() && !exchange.plan().is_fully_async())
    batch_sums_.emplace(exchange.group(), &exchange.group().meter().dense_bytes);
}

FrozenModel BuiltinTrainable::initial_model(FrozenModel blank, const Settings& settings,
                                            std::span<const std::uint64_t> keys, const FrozenModel* warm) {
  const GrowingTable::Options options = table_spec(*blank.network, settings.options).options;
  Buffer<std::uint64_t> all_keys(warm != nullptr ? warm->table.rows() : 0);
  Buffer<float> rows(all_keys.size() * options.width);
  if (warm != nullptr) warm->table.copy_rows(all_keys.data(), rows.data());
  for (const std::uint64_t key : keys) {
    if (warm != nullptr && warm->table.find_one(key) != nullptr) continue;
    all_keys.append({&key, 1});
    rows.resize(rows.size() + options.width);
    GrowingTable::initial_weights(options, key, rows.end() - options.width);
  }
  blank.weights = warm != nullptr ? warm->weights : initial_weights(blank, settings);
  blank.table = FrozenTable::from_rows(all_keys, rows, {options.width});
  return blank;
}

std::unique_ptr<Learner> BuiltinTrainable::make_learner(std::size_t replica) {
  const TrainOptions& options = settings_.options;
  return make_builtin_learner(exchange_, replica, blank_,
                              {options.precision, options.loop.seed, settings_.threads,
                               static_cast<float>(logit_offset(options)), batch_sums_ ? &*batch_sums_ : nullptr});
}

void BuiltinTrainable::save(const fs::path& folder, bool overwrite) const {
  if (!kept_.model) throw Error("memory ran out while it was copied.");
  save_model(*kept_.model, folder, overwrite);
}

void BuiltinTrainable::adopt(const fs::path& folder) {
  kept_.model = std::make_shared<FrozenModel>(load_model(folder));
}

void BuiltinTrainable::keep() {
  auto model = std::make_shared<FrozenModel>(blank_);
  model->weights = exchange_.layer_weights();
  throw_unless_finite(model->weights);
  model->table = freeze_table();
  kept_.model = std::move(model);
}

FrozenTable BuiltinTrainable::freeze_table() {
  constexpr std::uint64_t kMostBytesToCopy = 256U << 20U;
  const LiveTable& live = exchange_.table(0);
  if (const SharedTable* shared = exchange_.shared_table(0);
      shared != nullptr && live.rows() * (live.width() + 2) * sizeof(float) <= kMostBytesToCopy) {
    shared->check_finite();
    kept_.model.reset();
    return shared->snapshot();
  }
  const std::string& out = settings_.options.out;
  std::unique_ptr<StagedPath> spool = make_scratch_folder(out);
  FrozenTable table = live.spool(spool->path());
  // Mapped files need no name, unless they are to become part of a run folder.
  if (!out.empty()) kept_.spool = std::move(spool);
  return table;
}

}  // namespace shoal
