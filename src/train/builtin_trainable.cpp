#include "train/builtin_trainable.h"

#include <cmath>

#include "base/atomic_files.h"
#include "graph/catalog.h"
#include "model/manifest.h"
#include "model/model_folder.h"
#include "model/precision.h"
#include "prepare/target_statistics.h"
#include "prepare/training_data.h"
#include "shoal/error.h"
#include "train/builtin_learner.h"
#include "train/builtin_parts.h"
#include "train/device_check.h"
#include "train/device_learner.h"

namespace shoal {
namespace {

std::vector<float> initial_weights(const FrozenModel& blank, const BuiltinTrainable::Settings& settings) {
  std::vector<float> weights = blank.network->layout().initial_weights(settings.options.loop.seed);
  if (blank.catalog) return weights;
  float* biases = &weights[blank.network->graph().output_bias()->offset];
  double earlier_rate = 1;
  for (std::size_t i = 0; i < blank.heads.size(); ++i) {
    const Head& head = blank.heads[i];
    for (std::size_t position = 0; head.task == Task::kMulticlass && position < head.width; ++position)
      biases[head.first + position] = static_cast<float>(std::log(settings.labels[i].rate(position)));
    if (!has_logit(head.task)) continue;
    double rate = settings.labels[i].rate(1, settings.options.keep_negatives);
    if (catalog_entry(blank.options.name).chains_labels) {
      // Labels that do not follow one another may be as frequent as the earlier one, or more.
      constexpr double kHighestRate = 0.999;
      rate = std::min(rate / earlier_rate, kHighestRate);
      earlier_rate *= rate;
    }
    biases[head.first] = static_cast<float>(std::log(rate / (1 - rate)));
  }
  return weights;
}

/// Returns a table with the rows of `warm`, if that is set, and with the initial rows of the other `keys`.
FrozenTable initial_table(const GrowingTable::Options& options, const KeyIndex& keys, const FrozenTable* warm) {
  Buffer<std::uint64_t> all_keys(warm != nullptr ? warm->rows() : 0);
  Buffer<float> rows(all_keys.size() * options.width);
  if (warm != nullptr) warm->copy_rows(all_keys.data(), rows.data());
  for (const std::uint64_t key : keys.keys()) {
    if (warm != nullptr && warm->find_one(key) != nullptr) continue;
    all_keys.append({&key, 1});
    rows.resize(rows.size() + options.width);
    GrowingTable::initial_weights(options, key, rows.end() - options.width);
  }
  return FrozenTable::from_rows(all_keys, rows, {options.width});
}

}  // namespace

BuiltinTrainable::BuiltinTrainable(Exchange& exchange, FrozenModel blank, const Settings& settings, KeptModel& kept)
    : exchange_(exchange), blank_(std::move(blank)), settings_(settings), kept_(kept) {
  const std::size_t workers = exchange.group().hosts().workers();
  if (settings.first_device) {
    add_model(exchange, 1, workers * settings.threads);
    if (workers > 1) gather_.emplace(exchange.group());
    return;
  }
  add_model(exchange, settings.threads, 1);
  if (blank_.network->graph().has<op::BatchNorm>() && !exchange.plan().is_fully_async())
    gather_.emplace(exchange.group(), &exchange.group().meter().dense_bytes);
}

void BuiltinTrainable::add_model(Exchange& exchange, std::size_t threads, std::size_t shards) const {
  const Network& network = *blank_.network;
  const TrainOptions& options = settings_.options;
  const CapturedTraining* captured = settings_.captured;
  const std::vector<Parameter>& parameters = network.layout().parameters();
  exchange.add_layers(captured != nullptr
                          ? LayersSpec{parameters, captured->first->weights, captured->layer_optimizers(options)}
                          : LayersSpec{parameters, initial_weights(blank_, settings_),
                                       layer_optimizers(network, options, settings_.epoch_steps)},
                      threads);
  for (TableSpec& spec :
       captured != nullptr ? captured->table_specs(options) : table_specs(network, options, settings_.epoch_steps)) {
    spec.options.shards = shards;
    exchange.add_table(std::move(spec));
  }
}

FrozenModel BuiltinTrainable::initial_model(FrozenModel blank, const Settings& settings, std::span<const KeyIndex> keys,
                                            const FrozenModel* warm) {
  const std::vector<TableSpec> specs = table_specs(*blank.network, settings.options);
  std::vector<KeyIndex> by_table(specs.size());
  for (std::size_t field = 0; field < keys.size(); ++field) {
    KeyIndex& all = by_table[blank.network->graph().inputs().fields[field].table];
    for (const std::uint64_t key : keys[field].keys()) all.insert(key);
  }
  for (std::size_t i = 0; i < specs.size(); ++i)
    blank.tables.push_back(initial_table(specs[i].options, by_table[i], warm != nullptr ? &warm->tables[i] : nullptr));
  blank.weights = warm != nullptr ? warm->weights : initial_weights(blank, settings);
  return blank;
}

std::unique_ptr<Learner> BuiltinTrainable::make_learner(std::size_t replica) {
  const TrainOptions& options = settings_.options;
  const AllGather* gather = gather_ ? &*gather_ : nullptr;
  const LearnerSettings settings{resolve_auto_precision(options.precision, settings_.first_device.has_value()),
                                 options.loop.seed,
                                 settings_.threads,
                                 static_cast<float>(logit_offset(options)),
                                 gather,
                                 options.listwise,
                                 static_cast<float>(options.pointwise_weight),
                                 options.average > 0};
  if (!settings_.first_device) return make_builtin_learner(exchange_, replica, blank_, settings);
  const ReplicaGroup& group = exchange_.group();
  DevicePlacement placement{.number = *settings_.first_device + replica,
                            .poll = [&group, replica] { group.idle(replica, "its GPU"); }};
  check_device(placement, settings);
  placement.workers = gather;
  placement.usual_rows = std::min(divide_up(static_cast<std::size_t>(options.loop.batch_size), group.hosts().workers()),
                                  divide_up(settings_.train_rows->size(), group.replicas()));
  return make_device_learner(exchange_, replica, blank_, settings, placement);
}

void BuiltinTrainable::measure(const Scored& scored, TaskMetrics& metrics) {
  Trainable::measure(scored, metrics);
  // The history of a module has its loss, whoever trains it.
  if (settings_.captured != nullptr) metrics.report_loss();
}

void BuiltinTrainable::check_device(DevicePlacement placement, LearnerSettings settings) const {
  constexpr std::size_t kMostRows = 256;
  Rows rows;
  settings_.train_rows->read({0, std::min(settings_.train_rows->size(), kMostRows)}, rows);
  if (rows.size() == 0) return;
  placement.usual_rows = rows.size();
  // Over a handful of rows, the errors of a lower precision do not even out.
  if (rows.size() < kMostRows / 8) settings.precision = Precision::kFp32;
  settings.threads = 1;
  settings.batch_sums = nullptr;
  // A new model predicts the base rates, at which the gradient of its bias would be nothing but rounding.
  settings.logit_offset = 0.5F;
  LearnerSettings in_fp32 = settings;
  in_fp32.precision = Precision::kFp32;
  DeviceCheck{settings_.options.clip, [&](Exchange& exchange) { add_model(exchange, 1, 1); },
              [&](Exchange& exchange) { return make_builtin_learner(exchange, 0, blank_, in_fp32); },
              [&](Exchange& exchange) { return make_device_learner(exchange, 0, blank_, settings, placement); }}
      .run(rows, settings.precision);
}

void BuiltinTrainable::save(const fs::path& folder, bool overwrite) const {
  if (!kept_.model) throw Error("memory ran out while it was copied.");
  save_model(*kept_.model, folder, overwrite);
}

void BuiltinTrainable::adopt(const fs::path& folder) {
  kept_.model = std::make_shared<FrozenModel>(load_checked_model(folder));
}

void BuiltinTrainable::keep() {
  auto model = std::make_shared<FrozenModel>(blank_);
  model->heads = kept_heads_;
  model->weights = exchange_.averaged_layers();
  throw_unless_finite(model->weights);
  model->preprocessor.statistics = statistics_to_keep();
  model->tables = freeze_tables();
  kept_.model = std::move(model);
}

std::shared_ptr<const TargetStatistics> BuiltinTrainable::statistics_to_keep() {
  constexpr std::uint64_t kLeastBytesToSpool = 1U << 20U;
  const std::shared_ptr<const TargetStatistics>& statistics = blank_.preprocessor.statistics;
  const TrainOptions& options = settings_.options;
  if (!statistics || statistics->bytes() < kLeastBytesToSpool || options.out.empty() || options.checkpoints.keep == 0)
    return statistics;
  if (!kept_.spooled_statistics) {
    kept_.statistics_spool = make_scratch_folder(options.out);
    kept_.spooled_statistics =
        std::make_shared<const TargetStatistics>(statistics->spool(kept_.statistics_spool->path() / kStatisticsFile));
  }
  return kept_.spooled_statistics;
}

std::vector<FrozenTable> BuiltinTrainable::freeze_tables() {
  constexpr std::uint64_t kMostBytesToCopy = 256U << 20U;
  std::vector<FrozenTable> tables(blank_.network->graph().inputs().tables.size());
  const bool are_shared = exchange_.shared_table(0) != nullptr;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; are_shared && i < tables.size(); ++i)
    bytes += exchange_.table(i).rows() * (exchange_.table(i).width() + 2) * sizeof(float);
  if (are_shared && bytes <= kMostBytesToCopy) {
    for (std::size_t i = 0; i < tables.size(); ++i) exchange_.shared_table(i)->check_finite();
    kept_.model.reset();
    for (std::size_t i = 0; i < tables.size(); ++i) tables[i] = exchange_.table(i).snapshot();
    return tables;
  }
  const std::string& out = settings_.options.out;
  std::unique_ptr<StagedPath> spool = make_scratch_folder(out);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const fs::path folder = spool->path() / builtin_table_name(i);
    make_folder(folder, folder);
    tables[i] = exchange_.table(i).spool(folder);
  }
  // Mapped files need no name, unless they are to become part of a run folder.
  if (!out.empty()) kept_.spool = std::move(spool);
  return tables;
}

}  // namespace shoal
