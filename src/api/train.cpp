#include "base/checks.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "base/report.h"
#include "cluster/local_team.h"
#include "cluster/placement.h"
#include "data/text_source.h"
#include "data/training_data.h"
#include "kernels/matmul.h"
#include "model/catalog.h"
#include "shoal/shoal.h"
#include "train/builtin_trainee.h"
#include "train/loop.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

/// The options as they will be used: checked, with the optimizers filled in and a precision that the CPU has.
TrainOptions settle(TrainOptions options, const Context& context) {
  check(options.model);
  check(options.loop);
  check_data_options(options, !options.valid.empty());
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

void announce(const TrainOptions& options, const Placement& placement, bool validates, const Context& context) {
  inform(context,
         fmt::format("model    {}: embeddings of {}, layers of {}, {}", options.model.name, options.model.dim,
                     fmt::join(options.model.hidden, ", "), options.precision == Precision::kBf16 ? "bf16" : "fp32"));
  inform(context,
         fmt::format("updates  {} at {} for layers, {} at {} for tables, batches of {}", options.optimizer.name,
                     *options.optimizer.lr, options.sparse_optimizer.name, *options.sparse_optimizer.lr,
                     with_commas(static_cast<std::uint64_t>(options.loop.batch_size))));
  inform(context, fmt::format("workers  {} with {}{}", placement.workers, counted(placement.threads, "thread"),
                              placement.workers > 1 ? " each" : ""));
  if (!placement.fits()) {
    warn(context, fmt::format("{} will share {}, which is slower than one for each.",
                              counted(placement.lanes(), "thread"), counted(placement.cores, "core")));
  }
  if (!validates && (options.loop.validate_every || options.loop.patience)) {
    warn(context, "there are no validation rows, so --validate-every and --patience have no effect.");
  }
}

FrozenModel blank_model(const TrainingData& data, const ModelOptions& options) {
  return {.schema = data.schema,
          .scaler = data.scaler,
          .options = options,
          .network = make_network(options, data.train.dense_width, data.train.key_width)};
}

/// Saves what a run that could not finish had reached. A failure here must not hide the first one.
void rescue(RunFolder& folder, const FrozenModel& model, const TrainOptions& options, const TrainReport& report,
            const Context& context) {
  try {
    folder.save(model, options, report, false);
    inform(context,
           fmt::format("saved the best model so far, from step {}, in {}", report.best->step, shown(options.out)));
  } catch (const Error& error) {
    warn(context, fmt::format("could not save the best model so far: {}", error.what()));
  }
}

}  // namespace

TrainResult train(const TrainOptions& given, const std::vector<Callback*>& callbacks, const Context& context) {
  const double started_at = now();
  const TrainOptions options = settle(given, context);
  const Placement placement(options.resources, usable_cores(), static_cast<std::size_t>(options.loop.batch_size));
  const TextSource train_source(options.data, options.text);
  const auto valid_source = options.valid.empty() ? nullptr : std::make_unique<TextSource>(options.valid, options.text);
  const TrainingData data = prepare(train_source, valid_source.get(), options, placement.readers, context);
  announce(options, placement, data.valid.size() > 0, context);

  Arena arena;
  const Group group(arena, placement.workers, placement.threads, placement.fits());
  const Job job(group, data.train, data.valid, options.loop);
  BuiltinTrainee trainee(group, blank_model(data, options.model),
                         {Optimizer(options.optimizer, Optimizer::Part::kDense),
                          Optimizer(options.sparse_optimizer, Optimizer::Part::kSparse), options.precision,
                          options.loop.seed, data.positive_rate});
  std::optional<RunFolder> folder;
  if (!options.out.empty()) folder.emplace(options.out, options.overwrite);

  TrainReport report{.train_rows = data.train.size(),
                     .valid_rows = data.valid.size(),
                     .workers = static_cast<int>(placement.workers),
                     .threads = static_cast<int>(placement.threads)};
  try {
    LocalTeam team(group, job, trainee, options.timeout, context);
    Loop({options.loop, data.train.size(), data.valid.labels, callbacks, started_at}, team, trainee, context, report)
        .run();
  } catch (...) {
    if (folder && report.best && trainee.kept()) rescue(*folder, *trainee.kept(), options, report, context);
    throw;
  }
  if (folder) folder->save(*trainee.kept(), options, report, true);
  report.seconds = now() - started_at;
  return {Model(trainee.kept()), std::move(report)};
}

}  // namespace shoal
