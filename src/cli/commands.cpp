#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "api/train.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "data/schema.h"
#include "shoal/shoal.h"
#include "train/report_json.h"

namespace shoal::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongInput = 2;
constexpr int kSignalBase = 128;

std::string format_auc(const Metrics& metrics) {
  return metrics.auc ? fmt::format("{:.4f}", *metrics.auc) : "undefined";
}

std::string format_validation(const Metrics& metrics) {
  return fmt::format("valid logloss {:.4f}  valid auc {}", metrics.logloss, format_auc(metrics));
}

/// Prints a line for each epoch, and for each validation if there are more of those.
class HistoryPrinter final : public Callback {
 public:
  HistoryPrinter(Console& console, bool each_validation) : console_(console), each_validation_(each_validation) {}

  void on_validation(const Validation& validation, bool is_best) override {
    mark_ = is_best ? "  best" : "";
    if (each_validation_)
      console_.print(fmt::format("step {:<22} {}{}", validation.step, format_validation(validation.metrics), mark_));
  }

  void on_epoch_end(const EpochRecord& record) override {
    console_.print(fmt::format("epoch {:<2} train loss {:.4f}{}{}", record.epoch, record.train_loss,
                               record.valid ? "  " + format_validation(*record.valid) : "", mark_));
  }

 private:
  Console& console_;
  bool each_validation_;
  std::string_view mark_;
};

void execute(const PrintCommand& command, Console& console) { console.print_result(command.text); }

void execute(const TrainCommand& command, Console& console) {
  const TrainOptions& options = command.options;
  HistoryPrinter printer(console, options.loop.validate_every.has_value());
  const double age = process_age();
  std::optional<TrainResult> result = train_for_rank_0(options, {&printer}, console.context());
  if (!result) return;
  auto& [model, report] = *result;
  report.seconds += age;
  report.seconds_to_first_step += age;
  if (command.json) return console.print_result(to_text(to_json(report, true)));

  std::string text =
      fmt::format("trained  {} in {}, at {} rows/s{}\n", counted(report.steps - report.resumed_at.value_or(0), "step"),
                  format_duration(report.seconds), with_commas(static_cast<std::uint64_t>(report.rows_per_second)),
                  report.stop_reason == StopReason::kEarlyStopping ? ", until validation stopped improving" : "");
  if (report.steps == report.resumed_at)
    text = fmt::format("trained  no further: the run had ended after {}\n", counted(report.steps, "step"));
  if (report.restarts > 0)
    text += fmt::format("survived {}\n", counted(static_cast<std::uint64_t>(report.restarts), "restart"));
  if (const std::optional<Staleness>& stale = report.staleness) {
    text += fmt::format("stale    {:.1f} steps on average and {} at most{}\n", stale->mean, stale->max,
                        stale->repeated_batches > 0 ? fmt::format("; {} of the batches were computed again",
                                                                  with_commas(stale->repeated_batches))
                                                    : "");
  }
  if (report.best)
    text += fmt::format("kept     epoch {}, step {}: {}\n", report.best->epoch, report.best->step,
                        format_validation(report.best->metrics));
  text += options.out.empty()
              ? "saved    nothing: pass --out DIR to keep the model\n"
              : fmt::format("saved    {}, with {}\n", shown(options.out), counted(model.table_rows(), "id"));
  console.print_result(text);
}

void execute(const PredictCommand& command, Console& console) {
  Context context = console.context();
  if (command.out == "-") context.progress = nullptr;  // A bar would run into the predictions.
  const std::uint64_t rows =
      Model::load(command.folder).predict_to_csv(command.data, command.out, command.options, context);
  if (command.out != "-") console.print(fmt::format("wrote {} to {}", counted(rows, "prediction"), shown(command.out)));
}

void execute(const EvaluateCommand& command, Console& console) {
  const Metrics metrics = Model::load(command.folder).evaluate(command.data, command.options, console.context());
  console.print_result(command.json ? to_text(to_json(metrics))
                                    : fmt::format("rows     {}\nauc      {}\nlogloss  {:.4f}\n",
                                                  with_commas(metrics.rows), format_auc(metrics), metrics.logloss));
}

void execute(const InspectCommand& command, Console& console) {
  const DataReport report = inspect(command.data, command.options, console.context());
  if (command.json) return console.print_result(to_text(to_json(report)));

  std::size_t width = std::string_view("column").size();
  for (const ColumnReport& column : report.columns) width = std::max(width, printable(column.name).size());
  std::string text = fmt::format("{}, {}\n\n", counted(report.rows, "row"), counted(report.columns.size(), "column"));
  const auto add_line = [&](const auto&... cells) {
    text += fmt::format("{1:<{0}}  {2:<7} {3:>10} {4:>10} {5:>11} {6:>11} {7:>11}", width, cells...);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  };
  const auto count = [](const auto& value) { return value ? with_commas(*value) : ""; };
  const auto number = [](const auto& value) { return value ? fmt::format("{:.6g}", *value) : ""; };
  add_line("column", "role", "missing", "distinct", "min", "mean", "max");
  for (const ColumnReport& column : report.columns) {
    add_line(printable(column.name), role_name(column.role), count(column.missing), count(column.distinct),
             number(column.min), number(column.mean), number(column.max));
  }
  console.print_result(text);
}

void execute(const SynthCommand& command, Console& console) {
  const SynthOptions& options = command.options;
  synth(options, console.context());
  console.print(fmt::format("wrote {} to {}", counted(static_cast<std::uint64_t>(options.rows), "generated row"),
                            shown(options.out)));
}

}  // namespace

int run(const std::vector<std::string>& arguments) {
  catch_signals();
  Console console;
  const auto fail = [&](std::string_view message, int status) {
    console.print(fmt::format("error: {}", message));
    return status;
  };
  try {
    std::visit([&](const auto& command) { execute(command, console); }, parse_arguments(arguments));
    return 0;
  } catch (const Interrupted&) {
    console.print("interrupted");
    // Without a signal of its own, it is another rank that got one.
    return kSignalBase + (received_signal() != 0 ? received_signal() : SIGTERM);
  } catch (const InputError& error) {
    return fail(error.what(), kWrongInput);
  } catch (const std::bad_alloc&) {
    return fail("out of memory.", kFailure);
  } catch (const std::exception& error) {
    return fail(error.what(), kFailure);
  }
}

}  // namespace shoal::cli
