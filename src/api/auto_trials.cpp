#include "api/auto_trials.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <numeric>

#include "api/auto_rules.h"
#include "api/run.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "model/model_options.h"
#include "prepare/subsample.h"
#include "train/selector.h"

namespace shoal {
namespace {

/// The best validation of a trial, and the rule by which it was the best.
struct TrialResult {
  Metrics metrics;
  Selector selector;
};

bool is_clearly_better(const TrialResult& result, const TrialResult& simpler) {
  const double loss = loss_of(simpler.metrics);
  return simpler.selector.is_better(result.metrics, simpler.metrics) &&
         std::abs(loss_of(result.metrics) - loss) > kLeastTrialGain * loss;
}

/// Returns the cells of a preprocessed row under the candidate that adds the most statistics and knots to it.
std::size_t widest_row(const std::vector<FlagValues>& candidates, const Schema& schema, const ModelOptions& given) {
  std::size_t width = 0;
  for (const FlagValues& candidate : candidates) {
    TrainOptions options;
    options.model = given;
    apply_flags(candidate, options);
    const auto [columns, statistics, positions] = dense_inputs(options.model, schema);
    width = std::max(width, columns.size() + statistics.size() + positions.size());
  }
  for (const Field& field : schema.fields()) width += field.slots;
  return width;
}

SubsampleShares shares_for_trials(const std::vector<FlagValues>& candidates, const TrainingData& data,
                                  const TrainOptions& options) {
  const std::size_t width = widest_row(candidates, data.schema, options.model);
  const auto share = [&](double most_cells, std::uint64_t rows) {
    return std::min(most_cells / static_cast<double>(rows * width), 1.0);
  };
  return {share(kMostTrialCells, data.train_rows), share(kMostTrialValidationCells, data.valid_rows),
          options.loop.top.has_value()};
}

/// Returns the options of a short run on one thread of the CPU, which writes nothing and has a `share` of the training
/// rows.
TrainOptions options_of_trial(TrainOptions options, const FlagValues& candidate, double share) {
  apply_flags(candidate, options);
  options.out = options.resume_from = "";
  options.resume = options.loop.profile = false;
  options.checkpoints = {};
  options.recovery = {.max_restarts = 0};
  options.resources = {.threads = 1};
  options.strategy = {};
  if (uses_gpus(options)) options.precision = Precision::kFp32;
  options.device = "cpu";
  options.loop.epochs = std::min(options.loop.epochs.value_or(kTrialEpochs), kTrialEpochs);
  if (std::optional<std::int64_t>& steps = options.loop.validate_every)
    steps = std::max<std::int64_t>(std::llround(share * static_cast<double>(*steps)), 1);
  return options;
}

/// Returns nothing if the trial fails. If the options or the data are at fault, the run itself will say so.
std::optional<TrialResult> run_trial(const TrainOptions& options, const SplitData& rows, const TrainingSources& sources,
                                     const Context& context) {
  try {
    Run run(options, {.has_valid_source = sources.valid != nullptr, .launch = Launch()}, context);
    const PassContext passes = run.passes(context);
    const TrainingData data = preprocess(copy_of(rows, passes), sources, run.options(), passes);
    run.adopt(data);
    const Metrics metrics = run.fit_builtin(data, {}).value().best.value().metrics;
    return TrialResult{metrics, Selector(run.options().loop.select, run.builtin_model()->heads)};
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const DivergedError&) {
    return std::nullopt;
  }
}

/// Calls `trial` for each number below `count` on up to so many other `threads`. Meanwhile this thread, which alone may
/// use `context`, reports their progress and passes on a request to stop.
void supervise_trials(std::size_t count, std::size_t threads, std::uint64_t rows, const Context& context,
                      const std::function<void(std::size_t number, const Context& own)>& trial) {
  std::vector<std::atomic<double>> epochs_done(count);
  std::atomic<bool> stops = false;
  const auto run_one = [&](std::size_t number) {
    const auto note = [&](const Progress& progress) { epochs_done[number] = progress.epoch - 1 + progress.fraction; };
    trial(number, {.progress = note, .cancelled = [&] { return stops.load(); }});
    epochs_done[number] = kTrialEpochs;
  };
  const double began_at = now();
  std::future<void> all = std::async(std::launch::async, [&] { parallel_for(count, threads, run_one); });
  try {
    while (all.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      const double epochs = std::accumulate(epochs_done.begin(), epochs_done.end(), 0.0);
      report_progress(context, {.stage = Progress::Stage::kTrials,
                                .fraction = epochs / static_cast<double>(count * kTrialEpochs),
                                .rows = static_cast<std::uint64_t>(epochs * static_cast<double>(rows)),
                                .seconds = now() - began_at});
    }
  } catch (...) {
    stops = true;
    throw;
  }
  all.get();
}

}  // namespace

AutoChoice choose_by_trials(const std::vector<FlagValues>& candidates, const SplitData& split,
                            const TrainingSources& sources, const TrainOptions& options, const PassContext& passes) {
  AutoChoice choice{format_flags(candidates.front())};
  if (candidates.size() == 1) return choice;
  const SubsampleShares shares = shares_for_trials(candidates, split.data, options);
  std::optional<SplitData> sample;
  if (shares.train < 1 || shares.valid < 1 || passes.hosts.count() > 1) sample = subsample(split, shares, passes);
  const SplitData& rows = sample ? *sample : split;
  if (std::min(rows.data.train_rows, rows.data.valid_rows) < kLeastTrialRows) return choice;

  std::vector<std::optional<TrialResult>> results(candidates.size());
  // A run counts on having all that a limit leaves.
  const std::size_t threads = options.memory_limit || address_space_left() ? 1 : passes.threads;
  supervise_trials(candidates.size(), threads, rows.data.train_rows, passes.context,
                   [&](std::size_t i, const Context& own) {
                     results[i] = run_trial(options_of_trial(options, candidates[i], shares.train), rows, sources, own);
                   });

  const TrialResult* best = nullptr;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const std::optional<TrialResult>& result = results[i];
    choice.trials.push_back(
        {format_flags(candidates[i]), result ? std::optional(loss_of(result->metrics)) : std::nullopt});
    if (!result || (best != nullptr && !is_clearly_better(*result, *best))) continue;
    best = &*result;
    choice.flags = choice.trials.back().flags;
  }
  choice.trial_rows = rows.data.train_rows;
  return choice;
}

}  // namespace shoal
