#include "train/builtin_trainee.h"

#include <cmath>

#include "model/model_folder.h"
#include "shoal/error.h"
#include "train/builtin_learner.h"

namespace shoal {
namespace {

std::vector<float> initial_weights(const Network& network, const BuiltinTrainee::Settings& settings) {
  std::vector<float> weights = network.layout().initial_weights(settings.seed);
  const double rate = settings.positive_rate;
  weights[network.output_bias()] = static_cast<float>(std::log(rate / (1 - rate)));
  return weights;
}

GrowingTable::Options table_options(const Network& network, const BuiltinTrainee::Settings& settings) {
  constexpr float kInitialEmbeddingBound = 0.01F;
  return {.width = network.table_width(), .seed = settings.seed, .initial_bound = kInitialEmbeddingBound};
}

}  // namespace

BuiltinTrainee::BuiltinTrainee(Exchange& exchange, FrozenModel blank, Settings settings, Kept& kept)
    : exchange_(exchange), blank_(std::move(blank)), settings_(std::move(settings)), kept_(kept) {
  const Network& network = *blank_.network;
  exchange.add_layers({network.layout().parameters(), initial_weights(network, settings_), settings_.optimizer},
                      settings_.threads);
  exchange.add_table({kBuiltinTable, table_options(network, settings_), settings_.sparse_optimizer});
}

FrozenModel BuiltinTrainee::initial_model(FrozenModel blank, const Settings& settings,
                                          std::span<const std::uint64_t> keys, const FrozenModel* warm) {
  const GrowingTable::Options options = table_options(*blank.network, settings);
  Buffer<std::uint64_t> all_keys(warm != nullptr ? warm->table.rows() : 0);
  Buffer<float> rows(all_keys.size() * options.width);
  if (warm != nullptr) warm->table.copy_rows(all_keys.data(), rows.data());
  for (const std::uint64_t key : keys) {
    const float* known = nullptr;
    if (warm != nullptr) warm->table.find({&key, 1}, &known);
    if (known != nullptr) continue;
    all_keys.append({&key, 1});
    rows.resize(rows.size() + options.width);
    GrowingTable::initial_weights(options, key, rows.end() - options.width);
  }
  blank.weights = warm != nullptr ? warm->weights : initial_weights(*blank.network, settings);
  blank.table = FrozenTable::from_rows(all_keys, rows, options.width);
  return blank;
}

std::unique_ptr<Learner> BuiltinTrainee::make_learner(std::size_t lane) {
  return make_builtin_learner(exchange_, lane, blank_,
                              {settings_.precision, settings_.seed, settings_.threads, settings_.logit_offset});
}

void BuiltinTrainee::save(const fs::path& folder, bool overwrite) const {
  if (!kept_.model) throw Error("memory ran out while it was copied.");
  save_model(*kept_.model, folder, overwrite);
}

void BuiltinTrainee::adopt(const fs::path& folder) { kept_.model = std::make_shared<FrozenModel>(load_model(folder)); }

void BuiltinTrainee::keep() {
  auto model = std::make_shared<FrozenModel>(blank_);
  model->weights = exchange_.layer_weights();
  throw_unless_finite(model->weights);
  model->table = freeze_table();
  kept_.model = std::move(model);
}

FrozenTable BuiltinTrainee::freeze_table() {
  if (const SharedTable* shared = exchange_.shared_table(0)) {
    shared->check_finite();
    kept_.model.reset();  // Two copies of the table at once could exhaust the memory.
    return shared->snapshot();
  }
  std::unique_ptr<Staged> spool = make_scratch_folder(settings_.out);
  FrozenTable table = exchange_.served_table(0)->spool(spool->path());
  // Mapped files need no name, unless they are to become part of a run folder.
  if (!settings_.out.empty()) kept_.spool = std::move(spool);
  return table;
}

}  // namespace shoal
