#include "api/run.h"

#include "base/checks.h"
#include "base/report.h"
#include "cluster/local_team.h"
#include "kernels/matmul.h"
#include "model/catalog.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

/// The options as they will be used: checked, with the optimizers filled in and a precision that the CPU has.
TrainOptions settle(TrainOptions options, bool has_valid_source, const Context& context) {
  check(options.model);
  check(options.loop);
  check_data_options(options, has_valid_source);
  require(options.timeout > 0, "--timeout", "above 0", options.timeout);
  options.optimizer = Optimizer(options.optimizer, Optimizer::Part::kDense).options();
  options.sparse_optimizer = Optimizer(options.sparse_optimizer, Optimizer::Part::kSparse).options();
  if (options.precision == Precision::kBf16 && !kernels::has_bf16()) {
    warn(context, "this CPU has no bf16 instructions, so training uses fp32.");
    options.precision = Precision::kFp32;
  }
  if (!options.out.empty()) RunFolder::check(options.out, options.overwrite);
  return options;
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

void announce_workers(const Placement& placement, const Context& context) {
  inform(context, fmt::format("workers  {} with {}{}", placement.workers, counted(placement.threads, "thread"),
                              placement.workers > 1 ? " each" : ""));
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

Run::Run(TrainOptions options, bool has_valid_source, std::size_t cores, Context context)
    : context_(std::move(context)),
      options_(settle(std::move(options), has_valid_source, context_)),
      placement_(options_.resources, cores, static_cast<std::size_t>(options_.loop.batch_size)) {}

TrainingData Run::prepare(const TrainingSources& sources) const {
  TrainingData data = shoal::prepare(sources, options_, placement_.readers, context_);
  if (data.valid.size() == 0 && (options_.loop.validate_every || options_.loop.patience)) {
    warn(context_, "there are no validation rows, so --validate-every and --patience have no effect.");
  }
  return data;
}

BuiltinTrainee Run::make_builtin(const Group& group, const TrainingData& data) const {
  return {group,
          {.schema = data.schema,
           .scaler = data.scaler,
           .options = options_.model,
           .network = make_network(options_.model, data.train.dense_width, data.train.key_width)},
          {Optimizer(options_.optimizer, Optimizer::Part::kDense),
           Optimizer(options_.sparse_optimizer, Optimizer::Part::kSparse), options_.precision, options_.loop.seed,
           data.positive_rate}};
}

std::pair<std::shared_ptr<const FrozenModel>, TrainReport> Run::fit_builtin(const TrainingData& data,
                                                                            const Hooks& hooks) const {
  announce_model(options_, context_);
  const auto group = Group::make(placement_.workers, placement_.threads, placement_.fits());
  BuiltinTrainee trainee = make_builtin(*group, data);
  TrainReport report = fit(*group, trainee, data, hooks, true);
  return {trainee.kept(), std::move(report)};
}

std::shared_ptr<const FrozenModel> Run::initial_builtin(const TrainingData& data) const {
  return make_builtin(*Group::make(1, 1, false), data).initial_model(data.train.keys);
}

std::shared_ptr<const Group> Run::group_of_workers() const {
  return Group::make(placement_.workers, 1, placement_.fits());
}

TrainReport Run::fit_other(const Group& group, Trainee& trainee, const TrainingData& data, const Hooks& hooks) const {
  return fit(group, trainee, data, hooks, false);
}

TrainReport Run::fit(const Group& group, Trainee& trainee, const TrainingData& data, const Hooks& hooks,
                     bool builtin) const {
  announce_workers(placement_, context_);
  const Job job(group, data.train, data.valid, options_.loop, hooks.after_step);
  TrainReport report{.train_rows = data.train.size(),
                     .valid_rows = data.valid.size(),
                     .workers = static_cast<int>(placement_.workers),
                     .threads = static_cast<int>(placement_.threads)};
  std::optional<RunFolder> folder;
  if (!options_.out.empty()) folder.emplace(options_.out, options_.overwrite);
  const auto save = [&](bool complete) {
    folder->save(trainee, settings_to_json(options_, builtin), report, complete);
  };
  try {
    LocalTeam team(group, job, trainee, options_.timeout, context_, hooks.users_runtime);
    Loop({options_.loop, data.train.size(), data.valid.labels, hooks.callbacks, started_at_, hooks.on_outputs,
          folder.has_value()},
         team, trainee, context_, report)
        .run();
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

}  // namespace shoal
