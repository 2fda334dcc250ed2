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

BuiltinTrainee::BuiltinTrainee(Exchange& exchange, FrozenModel blank, Settings settings)
    : exchange_(exchange), blank_(std::move(blank)), settings_(std::move(settings)) {
  const Network& network = *blank_.network;
  std::vector<std::size_t> starts;
  for (const Parameter& parameter : network.layout().parameters()) starts.push_back(parameter.offset);
  exchange.add_layers(initial_weights(network, settings_), settings_.optimizer, settings_.threads, starts);
  exchange.add_table(table_options(network, settings_), settings_.sparse_optimizer);
}

FrozenModel BuiltinTrainee::initial_model(FrozenModel blank, const Settings& settings,
                                          std::span<const std::uint64_t> keys) {
  const GrowingTable::Options options = table_options(*blank.network, settings);
  Buffer<float> rows(keys.size() * options.width);
  for (std::size_t i = 0; i < keys.size(); ++i)
    GrowingTable::initial_weights(options, keys[i], rows.data() + i * options.width);
  blank.weights = initial_weights(*blank.network, settings);
  blank.table = FrozenTable::from_rows(keys, rows, options.width);
  return blank;
}

std::unique_ptr<Learner> BuiltinTrainee::make_learner(std::size_t lane) {
  return make_builtin_learner(exchange_, lane, blank_, {settings_.precision, settings_.seed, settings_.threads});
}

void BuiltinTrainee::save(const fs::path& folder, bool overwrite) const {
  if (!kept_) throw Error("memory ran out while it was copied.");
  save_model(*kept_, folder, overwrite);
}

void BuiltinTrainee::keep() {
  auto model = std::make_shared<FrozenModel>(blank_);
  model->weights = exchange_.layer_weights();
  throw_unless_finite(model->weights);
  model->table = freeze_table();
  kept_ = std::move(model);
}

FrozenTable BuiltinTrainee::freeze_table() {
  if (const SharedTable* shared = exchange_.shared_table(0)) {
    shared->check_finite();
    kept_.reset();  // Two copies of the table at once could exhaust the memory.
    return shared->snapshot();
  }
  std::unique_ptr<Staged> spool = make_scratch_folder(settings_.out);
  FrozenTable table = exchange_.served_table(0)->spool(spool->path());
  // Mapped files need no name, unless they are to become part of a run folder.
  if (!settings_.out.empty()) spool_ = std::move(spool);
  return table;
}

}  // namespace shoal
