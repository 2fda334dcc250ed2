#include "api/run.h"

#include <fmt/format.h>

#include <cmath>

#include "api/origin.h"
#include "api/settings.h"
#include "base/hash.h"
#include "base/report.h"
#include "base/text.h"
#include "cluster/fleet_team.h"
#include "files/file_source.h"
#include "kernels/matmul.h"
#include "model/catalog.h"
#include "train/builtin_parts.h"
#include "train/curves.h"

namespace shoal {
namespace {

std::optional<Launch> launch_of(const Run::Setup& setup) {
  if (setup.only_prepares) return std::nullopt;
  if (!setup.launch) return Launch::of_this_process();
  return setup.launch->world_size > 1 ? setup.launch : std::nullopt;
}

/// The first host's.
std::optional<Scaler> broadcast(const std::optional<Scaler>& own, const Hosts& hosts) {
  Writer message;
  if (own) own->write(message);
  const std::string heard = hosts.broadcast(message.bytes());
  Reader items(heard);
  return heard.empty() ? std::nullopt : std::optional(Scaler::read(items));
}

}  // namespace

Run::Run(TrainOptions options, const Setup& setup, Context context)
    : setup_(setup),
      has_open_rates_(setup.is_builtin && leaves_rates_open(options)),
      options_(settle(std::move(options), setup.has_valid_source)),
      report_{.workers = setup.past.workers, .resizes = setup.past.resizes} {
  if (!options_.warm_start.empty() && (setup.is_builtin || setup.has_twin)) warm_ = open_warm_start(options_);
  check(options_.model);
  check_parts(options_);
  if (!setup.is_builtin) refuse_parts(options_, setup.has_twin ? "its PyTorch twin" : "your own module");
  crew_ = std::make_unique<Crew>(
      options_,
      Crew::Setup{setup.most_cores, setup.is_builtin, launch_of(setup),
                  common_settings(options_, setup.is_builtin, setup.has_valid_source), setup.past.restarts},
      std::move(context));
  try {
    if (options_.precision == Precision::kBf16 && !kernels::has_bf16()) {
      warn(crew_->context(), "this CPU has no bf16 instructions, so training uses fp32.");
      options_.precision = Precision::kFp32;
    }
    wants_digest_ = crew_->is_launched() || setup.only_prepares;
    if (!is_first() || setup.only_prepares) {
      options_.out = options_.resume_from = "";
      options_.resume = false;
    }
    find_origin();
  } catch (...) {
    crew_->announce(std::current_exception());
    throw;
  }
}

void Run::find_origin() {
  options_.overwrite |= resumes_in_place(options_);
  if (!options_.out.empty()) RunFolder::check(options_.out, options_.overwrite);
  // A folder that is not there is made only when the data has proved good.
  if (std::error_code ignored; fs::exists(options_.out, ignored)) folder_.emplace(options_.out, options_.overwrite);
  const std::optional<Checkpoint> checkpoint = find_checkpoint(options_, crew_->context());
  if (checkpoint && checkpoint->users_files()) {
    throw InputError(fmt::format("{}: holds the files of your own training loop. Only that loop can go on from it.",
                                 shown(checkpoint->folder())));
  }
  legacy_ = std::make_unique<Legacy>(options_.checkpoints, options_.out, checkpoint, setup_.after_checkpoint);
  legacy_->identity.require_settings(options_, setup_.is_builtin, crew_->context());
  const bool starts = setup_.is_builtin && is_first() && !setup_.only_prepares && !checkpoint;
  if (warm_ && starts) legacy_->warm = warm_snapshot(warm_, options_, has_open_rates_, crew_->context());
  if (starts || (is_first() && options_.tables.keep_ids)) load_vectors(options_.tables.vectors, crew_->context());
  imports_vectors_ = starts && !options_.tables.vectors.empty();
  if (checkpoint) report_.resumed_at = checkpoint->steps();
  wants_digest_ |= checkpoint || legacy_->checkpointer.is_on();
}

Guesses Run::guesses() {
  const Guesses own =
      legacy_->identity.settle_guesses(setup_.is_builtin || setup_.has_twin ? Guesses::kFull : Guesses::kPlain);
  return crew_->hosts().join(std::vector{own})[0];
}

Passes Run::passes(const Context& context) const {
  if (!options_.text.cache.empty()) make_folder(options_.text.cache, options_.text.cache);
  return {crew_->placement().readers, context, crew_->hosts(), options_.memory_limit, options_.text.cache};
}

TrainingData Run::prepare(TrainingSources sources) {
  Identity& identity = legacy_->identity;
  if (warm_) {
    sources.schema = warm_->schema;
    sources.scaler = warm_->preprocessor.scaler;
    sources.steps = warm_->preprocessor.steps;
    if (sources.stages.size() != warm_->preprocessor.stages.size()) throw_needs_python(options_.warm_start);
  }
  if ((setup_.is_builtin || setup_.has_twin) && is_regression(options_.model)) sources.schema.take_labels_as_numbers();
  const bool suits_rates = settle_columns(sources.schema, !sources.scaler || sources.scaler->enabled);
  if (std::optional<Scaler> earlier = broadcast(identity.scaler(), crew_->hosts())) sources.scaler = std::move(earlier);
  sources.wants_digest = wants_digest_;

  const auto grain = static_cast<std::uint64_t>(crew_->plan().is_free() ? options_.loop.batch_size : 1);
  Context context = crew_->context();
  if (report_.workers != 0) context.log = nullptr;  // All has been said about these rows.
  TrainingData data = shoal::prepare(sources, options_, passes(context), grain);
  if (report_.workers == 0) activity_.profile.add_reading(now() - started_at_);
  settle_rows(data, suits_rates);
  return data;
}

void Run::adopt(const TrainingData& data) {
  guesses();
  settle_rows(data, settle_columns(data.as_read, data.preprocessor.scaler.enabled));
}

std::string Run::data_key(const TrainOptions& options) {
  const ColumnOptions& columns = options.columns;
  const TextOptions& text = options.text;
  Writer key;
  for (const auto* names : {&options.data, &options.valid, &columns.dense, &columns.sparse, &columns.ignore,
                            &columns.na, &columns.multi, &columns.time, &columns.classes})
    key.put_texts(*names);
  key.put_texts({columns.label, columns.weight, text.format, text.encoding, text.cache, options.split, options.group,
                 options.warm_start, options.model.task});
  for (const StepOptions& step : columns.preprocess) key.put_texts({step.name, step.argument}).put_texts(step.columns);
  for (const std::vector<std::string>& shared : columns.share) key.put_texts(shared);
  const auto put = [&](const auto&... each) { (key.put(each.has_value()).put(each.value_or(0)), ...); };
  put(text.separator, text.header, text.decimal, text.skip_lines, options.valid_fraction, options.memory_limit);
  key.put(text.skip_bad_rows).put(options.min_count).put(options.keep_negatives).put(options.tables.keep_ids);
  const bool holds_out = options.valid_fraction != 0 && options.valid.empty();
  // Free workers have their rows dealt in whole batches.
  const bool is_free = options.strategy.dense == Strategy::kPsAsync;
  key.put(holds_out || options.keep_negatives < 1 ? options.loop.seed : 0).put(options.loop.progressive);
  return in_hex(hash_bytes(key.put(is_free ? options.loop.batch_size : 0)
                               .put(options.strategy.sparse == Strategy::kPsAsync && is_free)
                               .bytes()));
}

bool Run::settle_columns(const Schema& schema, bool is_scaled) {
  Identity& identity = legacy_->identity;
  const bool suits_rates =
      setup_.is_builtin && crew_->hosts().join(std::vector{identity.settle_rates(has_open_rates_) ? 1 : 0})[0] == 1;
  if (is_first()) identity.require_columns(schema, is_scaled);
  return suits_rates;
}

void Run::settle_rows(const TrainingData& data, bool suits_rates) {
  if (suits_rates) suit_rates(options_, data.schema.fields().size(), has_open_rates_);
  if (!is_first()) return;
  if (wants_digest_) legacy_->identity.require_rows(data);
  if (report_.workers == 0 && data.valid_rows == 0 && (options_.loop.validate_every || options_.loop.patience))
    warn(crew_->context(), "there are no validation rows, so --validate-every and --patience have no effect.");
  Json& subject = activity_.subject = {{"columns", Json::array()}};
  if (setup_.is_builtin || setup_.has_twin) subject["model"] = to_json(options_.model);
  for (const Column& column : data.schema.columns)
    subject["columns"].push_back({{"name", column.name}, {"role", role_name(column.role)}});
}

FrozenModel Run::blank_model(const TrainingData& data) const {
  FrozenModel blank{.schema = data.schema,
                    .preprocessor = data.preprocessor,
                    .options = options_.model,
                    .network = make_network(options_.model, data.schema)};
  if (warm_) {
    blank.link = warm_->link;
  } else if (is_regression(options_.model)) {
    const double factor = data.labels.factor();
    blank.link = {true, static_cast<float>(data.labels.mean()), static_cast<float>(factor > 0 ? 1 / factor : 1)};
  }
  std::shared_ptr<const Dictionary> ids = data.ids;
  if (ids && ((warm_ && warm_->ids) || !options_.tables.vectors.empty())) {
    const auto all = std::make_shared<Dictionary>(*ids);
    if (warm_ && warm_->ids) all->add(*warm_->ids());
    add_imported_ids(data.schema, options_, *all);
    ids = all;
  }
  if (ids) blank.ids = [ids] { return ids; };
  return blank;
}

BuiltinTrainee::Settings Run::builtin_settings(const TrainingData& data) const {
  // A worker that makes requests makes them once, for all its threads.
  return {options_, data.positive_rate, crew_->plan().makes_requests() ? crew_->placement().threads : 1};
}

std::optional<TrainReport> Run::fit_builtin(const TrainingData& data, const Hooks& hooks) {
  if (report_.workers == 0) announce_model(options_, crew_->context());
  const BuiltinTrainee::Settings settings = builtin_settings(data);
  const std::shared_ptr<Exchange> exchange = crew_->make_exchange(crew_->placement().threads / settings.threads);
  const FrozenModel blank = blank_model(data);
  if (std::exchange(imports_vectors_, false)) {
    legacy_->warm = with_vectors(
        warm_ ? warm_ : std::make_shared<FrozenModel>(BuiltinTrainee::initial_model(blank, settings, {}, nullptr)),
        options_);
  }
  BuiltinTrainee trainee(*exchange, blank, settings, kept_);
  return fit(*exchange, trainee, data, hooks);
}

FrozenModel Run::initial_builtin(const TrainingData& data) const {
  Buffer<std::uint64_t> keys;
  for (const KeyIndex& own : distinct_keys(data.train, data.schema.fields(), data.share, passes(crew_->context())))
    keys.append(own.keys());
  return BuiltinTrainee::initial_model(blank_model(data), builtin_settings(data), keys, warm_.get());
}

std::optional<TrainReport> Run::fit(Exchange& exchange, Trainee& trainee, const TrainingData& data,
                                    const Hooks& hooks) {
  if (const std::string module = trainee.describe(); !module.empty()) {
    Identity::require_same_module(module, crew_->hosts());
    if (is_first()) legacy_->identity.require_module(Json::parse(module));
  }
  if (!options_.out.empty() && !folder_) folder_.emplace(options_.out, false);
  try {
    if (!survives([&] { attempt(exchange, trainee, data, hooks); })) return std::nullopt;
  } catch (const DivergedError&) {
    salvage(trainee, false);
    throw;
  } catch (...) {
    salvage(trainee, true);
    throw;
  }
  legacy_->mark.reset();
  if (is_first()) legacy_->recall_kept(trainee);
  complete_report();
  if (folder_) Shelf(options_.out).remove_beyond(legacy_->checkpointer.latest());
  if (folder_) save(trainee, true);
  if (is_first()) crew_->interruption().throw_if_pending();
  report_.seconds = now() - started_at_;
  return report_;
}

bool Run::survives(const std::function<void()>& action) {
  try {
    noting_lack_of_room(crew_->rank(), action);
    return true;
  } catch (const Interrupted&) {
    crew_->interruption().throw_if_pending();
    throw;
  } catch (const WorkerLost&) {
    crew_->regroup();
  } catch (const Growing&) {
    crew_->regroup();
  }
  // The workers of the next attempt must not be forked beside a thread that writes.
  legacy_->checkpointer.wait([this] { crew_->interruption().poll(); });
  return false;
}

void Run::attempt(Exchange& exchange, Trainee& trainee, const TrainingData& data, const Hooks& hooks) {
  const int workers_before = report_.workers;
  note_crew(data);
  const RecoveryOptions& recovery = options_.recovery;
  const auto on_restored = [&](const Position& position) {
    if (workers_before != 0 && workers_before != report_.workers)
      report_.resizes.push_back({position.steps, report_.workers});
    if (hooks.on_restored) hooks.on_restored(position);
  };
  Keeper keeper({recovery.max_restarts > 0 || recovery.min_workers, setup_.is_builtin,
                 [this] { return crew_->wants_to_grow(); }, hooks.notes, on_restored},
                *legacy_, exchange, trainee, crew_->interruption(), crew_->context());
  const Job job(exchange.group(), {data.train, data.share, data.train_rows}, data.valid, options_.loop,
                hooks.after_step, crew_->plan().is_free() ? &exchange.access() : nullptr);
  LocalTeam team(exchange.group(), job, trainee, options_.timeout, crew_->context(), hooks.users_runtime);
  lead(team, exchange, keeper, trainee, data, hooks);
}

void Run::note_crew(const TrainingData& data) {
  const Hosts& hosts = crew_->hosts();
  const Plan& plan = crew_->plan();
  if (report_.workers != static_cast<int>(hosts.workers())) {
    announce_workers(crew_->placement(), hosts, report_.workers == 0, crew_->context());
    if (is_first() && (report_.workers == 0 || plan.sparse != report_.sparse_strategy))
      plan.announce(options_.strategy, crew_->context());
  }
  report_.train_rows = data.train_rows;
  report_.valid_rows = data.valid_rows;
  report_.skipped_rows = data.skipped_rows;
  report_.workers = static_cast<int>(hosts.workers());
  report_.threads = static_cast<int>(crew_->placement().threads);
  report_.hosts = static_cast<int>(hosts.count());
  report_.servers = static_cast<int>(plan.servers);
  report_.dense_strategy = plan.dense;
  report_.sparse_strategy = plan.sparse;
  if (plan.has_async_part())
    report_.staleness = {std::max(plan.max_staleness, report_.staleness.value_or(Staleness()).limit)};
}

void Run::lead(LocalTeam& own, Exchange& exchange, Keeper& keeper, Trainee& trainee, const TrainingData& data,
               const Hooks& hooks) {
  activity_.on_profile = hooks.on_profile;
  std::vector<Callback*> callbacks = hooks.callbacks;
  callbacks.insert(callbacks.begin(), &activity_);
  const auto run_loop = [&](Team& team) {
    keeper.lead(team);
    const auto note = [&](const Tally& tally, double seconds) { note_segment(team, exchange, tally, seconds); };
    report_.stop_reason = Loop({options_.loop, data.train_rows, data.valid_rows, callbacks, hooks.on_outputs,
                                folder_.has_value(), options_.memory_limit.has_value(), note},
                               team, trainee, keeper, crew_->context(), legacy_->position, legacy_->effort)
                              .run();
  };
  if (crew_->hosts().count() == 1) return run_loop(own);
  const Fleet& fleet = *crew_->fleet();
  try {
    if (!is_first()) return FleetTeam::follow(fleet, own, keeper);
    FleetTeam all(fleet, own);
    run_loop(all);
    all.dismiss();
  } catch (const ConnectionLost&) {
    fleet.throw_cause_of_loss();
    throw;
  }
}

void Run::note_segment(Team& team, Exchange& exchange, const Tally& tally, double seconds) {
  activity_.timeline.add({legacy_->position.steps, now() - started_at_, exchange.table_rows(), report_.workers,
                          crew_->restarts(), tally.rows, tally.loss, seconds});
  if (!options_.loop.profile) return;
  for (LaneTime& time : team.take_times()) activity_.profile.add(std::move(time));
}

Json Run::activity() const {
  const Position& position = legacy_->position;
  const auto& early = position.progressive;
  Json json = {{"invocation", options_.invocation},
               {"settings", settings_to_json(options_, setup_.is_builtin)},
               {"resumed_at", report_.resumed_at ? Json(*report_.resumed_at) : Json()},
               {"seconds", now() - started_at_},
               {"rows_per_second", report_.rows_per_second},
               {"profile", activity_.profile.is_empty() ? Json() : activity_.profile.to_json()},
               {"curves", early && !position.best ? curves_of(early->second, early->first) : position.curves},
               {"timeline", activity_.timeline.to_json()}};
  json.update(activity_.subject);
  return json;
}

std::map<std::string, std::string> Run::profile_files() const {
  return activity_.profile.is_empty() ? std::map<std::string, std::string>() : activity_.profile.files();
}

void Run::complete_report() {
  legacy_->position.fill(report_);
  legacy_->effort.fill(legacy_->position, started_at_, report_);
  report_.restarts = crew_->restarts();
}

void Run::save(const Trainee& trainee, bool complete) {
  folder_->save(trainee, settings_to_json(options_, setup_.is_builtin), report_, complete);
  // A run that had nothing left to do keeps what it noted when it did the work.
  if (!activity_.timeline.is_empty() || !resumes_in_place(options_))
    save_activity(options_.out, activity(), profile_files());
}

void Run::salvage(Trainee& trainee, bool may_checkpoint) {
  Checkpointer& checkpointer = legacy_->checkpointer;
  Interruption& interruption = crew_->interruption();
  const auto try_to = [&](std::string_view what, const std::function<void()>& action) {
    try {
      if (!interruption.is_urgent()) action();
    } catch (const std::runtime_error& error) {
      warn(crew_->context(), fmt::format("could not save {}: {}", what, error.what()));
    } catch (...) {
      checkpointer.abandon();
      throw;
    }
    checkpointer.abandon();
  };

  interruption.put_off(INFINITY);
  try_to("a checkpoint", [&] {
    const auto finish = [&] { checkpointer.wait([&] { interruption.poll(); }); };
    finish();
    const std::optional<Mark>& mark = legacy_->mark;
    if (may_checkpoint && !checkpointer.has_failed() && mark && mark->hosts == 1 &&
        checkpointer.is_due(mark->position, true) && legacy_->start_checkpoint(trainee, {}))
      finish();
    if (may_checkpoint && checkpointer.is_on() && checkpointer.latest()) {
      inform(crew_->context(), fmt::format("the last checkpoint is of step {}: go on from it with --resume",
                                           with_commas(checkpointer.latest()->steps())));
    }
  });
  try_to("the best model so far", [&] {
    if (!folder_ || !legacy_->recall_kept(trainee)) return;
    complete_report();
    save(trainee, false);
    inform(crew_->context(),
           fmt::format("saved the best model so far, from step {}, in {}", *legacy_->kept_at, shown(options_.out)));
  });
}

void Run::hand_out(std::string_view report, const FolderUse& save) const {
  if (const Fleet* fleet = crew_->fleet()) hand_out_result(*fleet, report, save, options_.out);
}

std::optional<std::string> Run::collect(const FolderUse& load) {
  std::string report;
  if (!survives([&] { report = collect_result(*crew_->fleet(), load); })) return std::nullopt;
  crew_->interruption().throw_if_pending();
  return report;
}

void Run::close() {
  legacy_.reset();
  kept_ = {};
  folder_.reset();
  crew_.reset();
}

}  // namespace shoal
