#include "api/run.h"

#include "base/checks.h"
#include "base/cpu.h"
#include "base/report.h"
#include "cluster/fleet_team.h"
#include "kernels/matmul.h"
#include "model/catalog.h"
#include "shoal/shoal.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

/// The options as they will be used: checked, with the optimizers filled in.
TrainOptions settle(TrainOptions options, bool has_valid_source) {
  check(options.model);
  check(options.loop);
  check(options.strategy);
  check_data_options(options, has_valid_source);
  require(options.timeout > 0, "--timeout", "above 0", options.timeout);
  constexpr double kUsualJoinSeconds = 60;
  options.join_timeout = options.join_timeout.value_or(std::min(options.timeout, kUsualJoinSeconds));
  require(*options.join_timeout > 0, "--join-timeout", "above 0", *options.join_timeout);
  options.optimizer = Optimizer(options.optimizer, Optimizer::Part::kDense).options();
  options.sparse_optimizer = Optimizer(options.sparse_optimizer, Optimizer::Part::kSparse).options();
  return options;
}

/// What all ranks must agree on. The data is compared when it is read, because its paths may differ.
Json common_settings(const TrainOptions& options, const Run::Setup& setup) {
  Json settings = settings_to_json(options, setup.is_builtin);
  settings.erase("data");
  settings["valid"] = setup.has_valid_source;
  const ModelOptions& model = options.model;
  const StrategyOptions& strategy = options.strategy;
  const auto named = [](std::optional<Strategy> part) { return part ? Json(name_of(*part)) : Json(); };
  const auto number = [](std::optional<int> value) { return value ? Json(*value) : Json(); };
  settings.update({{"model", setup.is_builtin ? model.name : "a module"},
                   {"dim", model.dim},
                   {"hidden", model.hidden},
                   {"dropout", model.dropout},
                   {"na", options.columns.na},
                   {"dense_strategy", named(strategy.dense)},
                   {"sparse_strategy", named(strategy.sparse)},
                   {"servers", number(strategy.servers)},
                   {"max_staleness", number(strategy.max_staleness)}});
  return settings;
}

void announce_model(const TrainOptions& options, const Context& context) {
  inform(context,
         fmt::format("model    {}: embeddings of {}, layers of {}, {}", options.model.name, options.model.dim,
                     fmt::join(options.model.hidden, ", "), options.precision == Precision::kBf16 ? "bf16" : "fp32"));
  inform(context,
         fmt::format("updates  {} at {} for layers, {} at {} for tables, batches of {}", options.optimizer.name,
                     *options.optimizer.lr, options.sparse_optimizer.name, *options.sparse_optimizer.lr,
                     with_commas(static_cast<std::uint64_t>(options.loop.batch_size))));
}

void announce_workers(const Placement& placement, const Hosts& hosts, const Context& context) {
  inform(context, fmt::format("workers  {}{} with {}{}", hosts.workers(),
                              hosts.count() > 1 ? fmt::format(" on {} hosts, here", hosts.count()) : "",
                              counted(placement.threads, "thread"), placement.workers > 1 ? " each" : ""));
  if (placement.fits()) return;
  warn(context, fmt::format("{} will share {}, which is slower than one for each.",
                            counted(placement.lanes(), "thread"), counted(placement.cores, "core")));
}

/// Saves what a run that could not finish had reached. A failure here must not hide the first one.
void rescue(const std::function<void()>& save, const std::string& out, std::uint64_t step, const Context& context) {
  try {
    save();
    inform(context, fmt::format("saved the best model so far, from step {}, in {}", step, shown(out)));
  } catch (const std::exception& error) {
    warn(context, fmt::format("could not save the best model so far: {}", error.what()));
  }
}

}  // namespace

Run::Run(TrainOptions options, const Setup& setup, Context context)
    : setup_(setup), context_(std::move(context)), options_(settle(std::move(options), setup.has_valid_source)) {
  const auto cores = [&] { return std::min(usable_cores(), setup.most_cores.value_or(SIZE_MAX)); };
  alone_ = Hosts(Placement(options_.resources, cores()).workers);
  if (const std::optional<Launch> launch = setup.ignores_launcher ? std::nullopt : Launch::of_this_process())
    join(*launch);
  try {
    if (rank() != 0) options_.out.clear();
    if (!options_.out.empty()) RunFolder::check(options_.out, options_.overwrite);
    if (options_.precision == Precision::kBf16 && !kernels::has_bf16()) {
      warn(context_, "this CPU has no bf16 instructions, so training uses fp32.");
      options_.precision = Precision::kFp32;
    }
    plan_ = Plan(options_.strategy, hosts(), setup.is_builtin);
    const std::size_t workers = hosts().own_workers().size();
    const std::size_t rows = static_cast<std::size_t>(options_.loop.batch_size) * workers;
    placement_.emplace(Resources{static_cast<int>(workers), options_.resources.threads}, cores(),
                       plan_.is_free() ? rows : rows / hosts().workers());
  } catch (...) {
    announce(std::current_exception());
    throw;
  }
}

void Run::join(const Launch& launch) {
  fleet_ = std::make_unique<Fleet>(launch, version(), common_settings(options_, setup_),
                                   Fleet::Deadlines{*options_.join_timeout, options_.timeout}, context_);
  context_ = fleet_->context();
  const int workers = options_.resources.workers;
  if (rank() == 0 && workers != 1 && workers != launch.world_size)
    warn(context_, fmt::format("--workers is {}, but each of the {} ranks is one worker.", workers, launch.world_size));
}

TrainingData Run::prepare(const TrainingSources& sources) const {
  const auto grain = static_cast<std::uint64_t>(plan_.is_free() ? options_.loop.batch_size : 1);
  TrainingData data = shoal::prepare(sources, options_, placement_->readers, context_, hosts(), grain);
  if (rank() == 0 && data.valid_rows == 0 && (options_.loop.validate_every || options_.loop.patience)) {
    warn(context_, "there are no validation rows, so --validate-every and --patience have no effect.");
  }
  return data;
}

FrozenModel Run::blank_model(const TrainingData& data) const {
  return {.schema = data.schema,
          .scaler = data.scaler,
          .options = options_.model,
          .network = make_network(options_.model, data.train.dense_width, data.train.key_width)};
}

BuiltinTrainee::Settings Run::builtin_settings(const TrainingData& data) const {
  // A worker that makes requests makes them once, for all its threads.
  return {Optimizer(options_.optimizer, Optimizer::Part::kDense),
          Optimizer(options_.sparse_optimizer, Optimizer::Part::kSparse),
          options_.precision,
          options_.loop.seed,
          data.positive_rate,
          plan_.makes_requests() ? placement_->threads : 1,
          options_.out};
}

std::pair<std::shared_ptr<const FrozenModel>, TrainReport> Run::fit_builtin(const TrainingData& data,
                                                                            const Hooks& hooks) const {
  announce_model(options_, context_);
  const BuiltinTrainee::Settings settings = builtin_settings(data);
  const std::shared_ptr<Exchange> exchange = make_exchange(placement_->threads / settings.threads);
  BuiltinTrainee trainee(*exchange, blank_model(data), settings);
  TrainReport report = fit(*exchange, trainee, data, hooks);
  return {trainee.kept(), std::move(report)};
}

FrozenModel Run::initial_builtin(const TrainingData& data) const {
  Buffer<std::uint64_t> keys;
  for (std::size_t column = 0; column < data.train.key_width; ++column)
    keys.append(distinct_keys(data.train, column, data.share, hosts()).keys());
  return BuiltinTrainee::initial_model(blank_model(data), builtin_settings(data), keys);
}

std::shared_ptr<Exchange> Run::make_exchange(std::size_t lanes) const {
  // A lane that spins would take the core from the threads that it waits for.
  const bool spins = placement_->fits() && !plan_.makes_requests() && hosts().count() == 1;
  const auto group = Group::make(placement_->workers, lanes, spins, {&hosts(), fleet_ ? fleet_->mesh() : nullptr});
  return std::make_shared<Exchange>(group, plan_, fleet_ ? fleet_->access() : Access{.secret = Secret::random()});
}

TrainReport Run::fit(const Exchange& exchange, Trainee& trainee, const TrainingData& data, const Hooks& hooks) const {
  announce_workers(*placement_, hosts(), context_);
  if (rank() == 0) plan_.announce(options_.strategy, context_);
  const Job job(exchange.group(), {data.train, data.share, data.train_rows}, data.valid, options_.loop,
                hooks.after_step, plan_.is_free() ? &exchange.access() : nullptr);
  TrainReport report{.train_rows = data.train_rows,
                     .valid_rows = data.valid_rows,
                     .workers = static_cast<int>(hosts().workers()),
                     .threads = static_cast<int>(placement_->threads),
                     .hosts = static_cast<int>(hosts().count()),
                     .servers = static_cast<int>(plan_.servers),
                     .dense_strategy = plan_.dense,
                     .sparse_strategy = plan_.sparse};
  if (plan_.has_async_part()) report.staleness = Staleness{.limit = plan_.max_staleness};
  std::optional<RunFolder> folder;
  if (!options_.out.empty()) folder.emplace(options_.out, options_.overwrite);
  const auto save = [&](bool complete) {
    folder->save(trainee, settings_to_json(options_, setup_.is_builtin), report, complete);
  };
  try {
    LocalTeam team(exchange.group(), job, trainee, options_.timeout, context_, hooks.users_runtime);
    lead(team, trainee, data, hooks, report);
  } catch (...) {
    if (folder && (report.best || !report.history.empty())) {
      rescue([&] { save(false); }, options_.out, report.best ? report.best->step : report.history.back().step,
             context_);
    }
    throw;
  }
  if (folder) save(true);
  report.seconds = now() - started_at_;
  return report;
}

void Run::lead(LocalTeam& own, Trainee& trainee, const TrainingData& data, const Hooks& hooks,
               TrainReport& report) const {
  const Loop::Setup setup{options_.loop, data.train_rows,  data.valid_labels,    hooks.callbacks,
                          started_at_,   hooks.on_outputs, !options_.out.empty()};
  if (hosts().count() == 1) return Loop(setup, own, trainee, context_, report).run();
  try {
    if (rank() != 0) return FleetTeam::follow(*fleet_, own);
    FleetTeam all(*fleet_, own);
    Loop(setup, all, trainee, context_, report).run();
    all.dismiss();
  } catch (const ConnectionLost&) {
    fleet_->throw_cause_of_loss();
    throw;
  }
}

void Run::hand_out(std::string_view report, const FolderUse& save) const {
  if (fleet_) hand_out_result(*fleet_, report, save, options_.out);
}

void Run::announce(const std::exception_ptr& error) const {
  if (fleet_) fleet_->announce(error);
}

}  // namespace shoal
