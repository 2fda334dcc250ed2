#include "api/run.h"

#include <fmt/format.h>

#include "api/announcements.h"
#include "api/retrieval_settings.h"
#include "api/starting_point.h"
#include "api/stream_settings.h"
#include "base/report.h"
#include "base/text.h"
#include "cluster/distributed_executor.h"
#include "files/file_source.h"
#include "model/model_options.h"
#include "model/precision.h"
#include "options/table.h"
#include "train/builtin_parts.h"
#include "train/retrieval_trainable.h"

namespace shoal {
namespace {

std::optional<Launch> launch_of(const Run::Setup& setup) {
  if (setup.only_prepares) return std::nullopt;
  if (!setup.launch) return Launch::of_this_process();
  return setup.launch->world_size > 1 ? setup.launch : std::nullopt;
}

}  // namespace

Run::Run(const TrainOptions& options, const Setup& setup, Context context)
    : setup_(setup),
      has_default_rates_(setup.is_builtin && has_default_rates(options)),
      awaits_choice_(options.model.name == kAutoModel && !options.follow),
      given_flags_(given_or_changed_flags(options)),
      options_(resolve_options(options, setup.has_valid_source)),
      report_{.workers = setup.restart_history.workers, .resizes = setup.restart_history.resizes} {
  if (awaits_choice_ && !setup.is_builtin)
    throw InputError("only the engine can train the model auto, and PyTorch cannot.");
  if (!options_.warm_start.empty() && (setup.is_builtin || setup.has_twin)) warm_.emplace(options_);
  if (is_retrieval(options_.model)) {
    awaits_choice_ = has_default_rates_ = false;
    resolve_retrieval(options_, given_flags_, options.sparse_optimizer, setup.has_valid_source);
  } else if (warm_) {
    resolve_retrieval_model(options_);
  }
  check(options_.model);
  check_parts(options_);
  if (!setup.is_builtin) {
    TrainOptions of_module = options_;
    if (setup.must_capture) of_module.precision = TrainOptions().precision;
    refuse_engine_options(of_module, setup.has_twin ? "its PyTorch twin" : "your own module");
  }
  Json settings = settings_of_all_ranks(options_, setup.is_builtin, setup.has_valid_source);
  if (awaits_choice_) settings["model"] = kAutoModel;
  membership_ = std::make_unique<Membership>(
      options_,
      Membership::Setup{setup.most_cores, setup.is_builtin || setup.must_capture, launch_of(setup), settings,
                        setup.restart_history.restarts, uses_gpus(options_) || setup.devices.first},
      std::move(context));
  try {
    if (uses_gpus(options_) && !setup.only_prepares) devices_.emplace(options_, setup.devices, *membership_);
    if (!uses_gpus(options_))
      options_.precision = precision_or_fp32(options_.precision, "training", membership_->context());
    wants_digest_ = membership_->is_launched() || setup.only_prepares;
    if (!is_first() || setup.only_prepares) {
      options_.out = options_.resume_from = "";
      options_.resume = false;
    }
    load_starting_point();
    if (options_.follow) open_stream();
  } catch (...) {
    membership_->announce(std::current_exception());
    throw;
  }
}

void Run::load_starting_point() {
  options_.overwrite |= resumes_in_place(options_);
  if (!options_.out.empty()) RunFolder::check(options_.out, options_.overwrite);
  // A folder that is not there is made only when the data has proved good.
  if (std::error_code ignored; fs::exists(options_.out, ignored)) folder_.emplace(options_.out, options_.overwrite);
  const std::optional<Checkpoint> checkpoint =
      find_checkpoint(options_, membership_->context(), {setup_.page_store, membership_->hosts().count() > 1});
  if (checkpoint && checkpoint->users_files()) {
    throw InputError(fmt::format("{}: holds the files of your own training loop. Only that loop can go on from it.",
                                 shown(checkpoint->folder())));
  }
  restart_state_ = std::make_unique<RestartState>(options_.checkpoints, options_.out, checkpoint,
                                                  setup_.after_checkpoint, setup_.page_store);
  // The other hosts learn the revision when they prepare their rows.
  if (is_first()) resolve_tables(restart_state_->fingerprint.resolve_revision());
  if (is_first()) recall_choice(checkpoint.has_value());
  if (!awaits_choice_) check_settings(checkpoint.has_value());
  const bool starts = setup_.is_builtin && is_first() && !setup_.only_prepares && !checkpoint;
  if (starts || (is_first() && options_.tables.keep_ids)) load_vectors(options_.tables.vectors, membership_->context());
  lacks_first_weights_ = starts && (warm_ || !options_.tables.vectors.empty());
  if (checkpoint) report_.resumed_at = checkpoint->steps();
  wants_digest_ |= checkpoint || restart_state_->checkpointer.is_on();
}

std::optional<Checkpoint> Run::reopen_checkpoint() {
  const Context& context = membership_->context();
  if (restart_state_->checkpointer.has_written())
    return CheckpointFolder(options_.out).latest(context, {setup_.page_store});
  std::optional<Checkpoint> checkpoint = find_checkpoint(options_, context, {setup_.page_store});
  report_.resumed_at = checkpoint ? std::optional(checkpoint->steps()) : std::nullopt;
  return checkpoint;
}

void Run::check_settings(bool resumes) {
  restart_state_->fingerprint.require_settings(options_, setup_.is_builtin, membership_->context());
  if (warm_ && setup_.is_builtin && is_first() && !setup_.only_prepares && !resumes)
    warm_->find_optimizer_state(options_, has_default_rates_, membership_->context());
}

void Run::resolve_tables(int revision) {
  if (std::exchange(has_resolved_tables_, true)) return;
  if (warm_ && revision > kFirstRevision) {
    warm_->take_table_settings(options_, setup_.is_builtin, membership_->context());
    check_values(options_);  // The inherited values come from a file, which may be damaged.
  }
  if (options_.follow && warm_) cap_stream_table(options_, warm_->model().table_rows());
  if (was_given(options_, "--evict")) require_cap_to_evict(options_.tables);
  static_cast<void>(TablePolicy(options_.tables));
  check_device_options(options_);
  check_parts(options_);
}

FrozenModel Run::blank_model(const TrainingData& data) const {
  if (network_) check_fits(network_->graph(), model_inputs(options_.model, data.schema));
  FrozenModel blank{.schema = data.schema,
                    .preprocessor = data.preprocessor,
                    .options = options_.model,
                    .network = network_ ? network_ : make_network(options_.model, data.schema),
                    .inheritable_settings = inheritable_settings(options_)};
  if (data.retrieval) blank.catalog = data.retrieval->catalog;
  const FrozenModel* warm = warm_model();
  blank.heads = heads_of(data.schema.labels);
  for (std::size_t i = 0; i < blank.heads.size(); ++i) {
    Head& head = blank.heads[i];
    // A run that fits no scaling of its own trains through the earlier one, so that it starts as that model predicts.
    if (warm != nullptr && !options_.loop.calibrate) head.platt_scaling = warm->heads.at(i).platt_scaling;
    if (head.task != Task::kRegression) continue;
    const Moments& moments = data.labels[i].moments;
    const double deviation = moments.factor() > 0 ? 1 / moments.factor() : 1;
    head.mean = warm != nullptr ? warm->heads.at(i).mean : static_cast<float>(moments.mean());
    head.scale = warm != nullptr ? warm->heads.at(i).scale : static_cast<float>(deviation);
  }
  if (resumed_heads_) blank.heads = *resumed_heads_;
  std::shared_ptr<const Dictionary> ids = data.ids;
  if (ids && ((warm != nullptr && warm->ids) || !options_.tables.vectors.empty())) {
    const auto all = std::make_shared<Dictionary>(*ids);
    if (warm != nullptr && warm->ids) all->add(*warm->ids());
    add_imported_ids(data.schema, options_, *all);
    ids = all;
  }
  if (ids) blank.ids = [ids] { return ids; };
  return blank;
}

BuiltinTrainable::Settings Run::builtin_settings(const TrainingData& data) const {
  // A worker that makes requests, or that has a GPU, does so once for all its threads.
  const bool has_one_replica = membership_->plan().makes_requests() || devices_;
  return {options_,
          data.labels,
          has_one_replica ? membership_->placement().threads : 1,
          LocalRows::of(data).epoch_batches(options_.loop),
          devices_ ? std::optional(devices_->first) : std::nullopt,
          devices_ && devices_->needs_forks,
          &data.train};
}

std::optional<std::string> Run::run_attempts(const std::function<std::shared_ptr<const TrainingData>()>& prepare_rows,
                                             const std::function<bool(const TrainingData&)>& fit_once,
                                             const FolderUse& load) {
  for (std::shared_ptr<const TrainingData> data;;) {
    // When the ranks meet again, each host may have another share of the rows.
    if (membership_->is_launched()) data.reset();
    if (membership_->leads_host()) {
      if (!data) data = prepare_rows();
      if (!fit_once(*data)) continue;
      if (is_first()) return std::nullopt;
    }
    if (std::optional<std::string> report = receive_result(load)) return report;
  }
}

std::optional<TrainReport> Run::fit_builtin(const TrainingData& data, const Hooks& hooks) {
  if (report_.workers == 0) {
    if (report_.auto_choice)
      announce_choice(*report_.auto_choice, report_.resumed_at.has_value(), membership_->context());
    announce_model(options_, membership_->context());
    warn_of_flags_without_layers(options_, given_flags_, data.schema, membership_->context());
    announce_table_caps(options_, data.schema, membership_->context());
  }
  const BuiltinTrainable::Settings settings = builtin_settings(data);
  const std::shared_ptr<Exchange> exchange =
      membership_->make_exchange(membership_->placement().threads / settings.threads);
  const FrozenModel blank = blank_model(data);
  if (std::exchange(lacks_first_weights_, false)) {
    const std::shared_ptr<const FrozenModel> first =
        warm_ ? warm_->first_model(blank, options_.loop.seed)
              : std::make_shared<FrozenModel>(BuiltinTrainable::initial_model(blank, settings, {}, nullptr));
    if (warm_) restart_state_->warm = warm_->take_snapshot(first);
    if (!options_.tables.vectors.empty()) restart_state_->warm = with_vectors(first, options_);
  }
  const auto trainable = data.retrieval ? std::make_unique<RetrievalTrainable>(*exchange, blank, settings, kept_, data)
                                        : std::make_unique<BuiltinTrainable>(*exchange, blank, settings, kept_);
  std::optional<TrainReport> report = fit(*exchange, *trainable, data, hooks);
  if (report && kept_.model) announce_platt_scaling(kept_.model->heads, membership_->context());
  return report;
}

std::optional<TrainReport> Run::fit_captured(const TrainingData& data, const CapturedTraining& captured,
                                             const Hooks& hooks) {
  BuiltinTrainable::Settings settings = builtin_settings(data);
  settings.captured = &captured;
  const std::shared_ptr<Exchange> exchange =
      membership_->make_exchange(membership_->placement().threads / settings.threads);
  FrozenModel blank = *captured.first;
  blank.tables.clear();
  if (data.ids) blank.ids = [ids = std::shared_ptr<const Dictionary>(data.ids)] { return ids; };
  if (is_first()) restart_state_->warm = Snapshot::of(captured.first);
  setup_.must_capture = true;
  BuiltinTrainable trainable(*exchange, std::move(blank), settings, kept_);
  return fit(*exchange, trainable, data, hooks);
}

FrozenModel Run::initial_builtin(const TrainingData& data) const {
  const std::vector<KeyIndex> keys =
      distinct_keys(data.train, data.schema.fields(), data.share, passes(membership_->context()));
  const FrozenModel blank = blank_model(data);
  const std::shared_ptr<const FrozenModel> first = warm_ ? warm_->first_model(blank, options_.loop.seed) : nullptr;
  return BuiltinTrainable::initial_model(blank, builtin_settings(data), keys, first.get());
}

std::optional<TrainReport> Run::fit(Exchange& exchange, Trainable& trainable, const TrainingData& data,
                                    const Hooks& hooks) {
  if (const std::string module = trainable.describe(); !module.empty()) {
    RunFingerprint::require_same_module(module, membership_->hosts());
    if (is_first()) restart_state_->fingerprint.require_module(Json::parse(module));
  }
  if (!options_.out.empty() && !folder_) folder_.emplace(options_.out, false);
  try {
    if (!run_or_recover([&] { attempt(exchange, trainable, data, hooks); })) return std::nullopt;
  } catch (const DivergedError&) {
    save_after_failure(trainable, false);
    throw;
  } catch (...) {
    save_after_failure(trainable, true);
    throw;
  }
  restart_state_->restore_point.reset();
  if (is_first()) restart_state_->load_kept_model(trainable);
  complete_report();
  if (folder_) CheckpointFolder(options_.out).remove_beyond(restart_state_->checkpointer.latest());
  if (folder_) save(trainable, true);
  if (is_first()) membership_->interruption().throw_if_pending();
  report_.seconds = now() - started_at_;
  return report_;
}

bool Run::run_or_recover(const std::function<void()>& action) {
  try {
    catching_exhaustion(membership_->rank(), action);
    return true;
  } catch (const Interrupted&) {
    membership_->interruption().throw_if_pending();
    throw;
  } catch (const WorkerLost&) {
    membership_->recover();
  } catch (const ScaleUpRequested&) {
    membership_->recover();
  }
  // The workers of the next attempt must not be forked beside a thread that writes.
  restart_state_->checkpointer.wait([this] { membership_->interruption().poll(); });
  return false;
}

void Run::attempt(Exchange& exchange, Trainable& trainable, const TrainingData& data, const Hooks& hooks) {
  const int workers_before = report_.workers;
  record_membership(data);
  const RecoveryOptions& recovery = options_.recovery;
  const auto on_restored = [&](const Position& position) {
    if (workers_before != 0 && workers_before != report_.workers)
      report_.resizes.push_back({position.steps, report_.workers});
    if (stream_rows_) stream_rows_->restore(position.stream);
    if (hooks.on_restored) hooks.on_restored(position);
  };
  const std::optional<FrozenModel> blank = stream_ ? std::optional(blank_model(data)) : std::nullopt;
  const std::unique_ptr<Follower> follower = stream_ ? make_follower(*blank, exchange, trainable, data) : nullptr;
  LocalRows train_rows = LocalRows::of(data);
  std::function<Json()> stream_position;
  if (follower) {
    train_rows.staged = &follower->staged();
    stream_position = [this] { return stream_rows_->position(); };
  }
  SnapshotManager snapshot_manager(
      {recovery.max_restarts > 0 || recovery.min_workers, setup_.is_builtin || setup_.must_capture,
       [this] { return membership_->wants_to_grow(); }, hooks.notes, on_restored, stream_position,
       [this] { return reopen_checkpoint(); }},
      *restart_state_, exchange, trainable, membership_->interruption(), membership_->context());
  const ReplicaRunner runner(exchange.group(), train_rows, data.valid, options_.loop, hooks.after_step,
                             membership_->plan().is_fully_async() ? &exchange.access() : nullptr,
                             data.revision > kFirstRevision, count_outputs(trainable.heads()));
  LocalExecutor executor(exchange.group(), runner, trainable, options_.timeout, membership_->context(),
                         hooks.interpreter);
  lead(executor, exchange, snapshot_manager, trainable, data, hooks, follower.get());
}

void Run::lead(LocalExecutor& own, Exchange& exchange, SnapshotManager& snapshot_manager, Trainable& trainable,
               const TrainingData& data, const Hooks& hooks, Follower* follower) {
  activity_.on_profile = hooks.on_profile;
  std::vector<Callback*> callbacks = hooks.callbacks;
  callbacks.insert(callbacks.begin(), &activity_);
  const auto run_loop = [&](Executor& executor) {
    snapshot_manager.lead(executor);
    const auto note = [&](const SegmentStats& stats, double seconds) {
      note_segment(executor, exchange, stats, seconds);
    };
    report_.stop_reason =
        Loop({options_.loop, data.train_rows, data.valid_rows, LocalRows::of(data).epoch_batches(options_.loop),
              callbacks, hooks.on_outputs, folder_.has_value(), options_.memory_limit.has_value(), note, follower},
             executor, trainable, snapshot_manager, membership_->context(), restart_state_->position,
             restart_state_->cost)
            .run();
  };
  if (membership_->hosts().count() == 1) return run_loop(own);
  const ProcessGroup& process_group = *membership_->process_group();
  try {
    if (!is_first()) return DistributedExecutor::follow(process_group, own, snapshot_manager);
    DistributedExecutor all(process_group, own);
    run_loop(all);
    all.shut_down();
  } catch (const ConnectionLost&) {
    process_group.throw_cause_of_loss();
    throw;
  }
}

void Run::broadcast_result(std::string_view report, const FolderUse& save) const {
  if (const ProcessGroup* process_group = membership_->process_group())
    shoal::broadcast_result(*process_group, report, save, options_.out);
}

std::optional<std::string> Run::receive_result(const FolderUse& load) {
  std::string report;
  if (!run_or_recover([&] { report = shoal::receive_result(*membership_->process_group(), load); }))
    return std::nullopt;
  membership_->interruption().throw_if_pending();
  return report;
}

void Run::close() {
  restart_state_.reset();
  stream_rows_.reset();
  kept_ = {};
  folder_.reset();
  membership_.reset();
}

}  // namespace shoal
