#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "api/train.h"
#include "base/atomic_files.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/report.h"
#include "base/system.h"
#include "base/text.h"
#include "base/url.h"
#include "base/utf8.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/exec_python.h"
#include "cli/int8_command.h"
#include "cli/metrics_output.h"
#include "cli/signals.h"
#include "cli/train_output.h"
#include "cli/tune_command.h"
#include "cluster/launch.h"
#include "data/schema.h"
#include "files/file_source.h"
#include "files/join_files.h"
#include "files/part_files.h"
#include "report/page.h"
#include "shoal/shoal.h"
#include "train/report_json.h"

namespace shoal::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongInput = 2;
constexpr int kSignalBase = 128;

void execute(const PrintCommand& command, Console& console) { console.print_result(command.text); }

void execute(const TrainCommand& command, Console& console) {
  const std::optional<Launch> launch = Launch::of_this_process();
  if (!command.note.empty() && (!launch || launch->rank == 0)) console.print(command.note);
  TrainOutput output(command, console);
  const double age = os::process_age();
  TrainExtras extras{.only_rank_0 = true};
  std::optional<TrainResult> result = train_files(command.options, {&output}, console.context(), extras);
  if (!result) return;
  auto& [model, report] = *result;
  report.seconds += age;
  report.seconds_to_first_step += age;
  Json json = to_json(report, true);
  if (!extras.profile.is_null()) json["profile"] = extras.profile;
  output.print_result(json, model.table_rows());
}

void execute(const ReportCommand& command, Console& console) {
  const fs::path out = command.out.empty() ? fs::path(command.folder) / "report.html" : fs::path(command.out);
  Json evaluation;
  if (!command.data.empty()) {
    PredictOptions options = command.options;
    for (const std::vector<std::string>& paths : {command.data, options.items, options.exclude, options.history_from})
      refuse_as_output(paths, out);
    for (const std::string& join : options.join) refuse_as_output({split_join(join).first}, out);
    const Model model = Model::load(command.folder);
    options.intervals = options.importance = !model.is_for_retrieval();
    evaluation = to_json(model.analyze(command.data, options, console.context()));
    if (options.top) evaluation["top"] = *options.top;
    evaluation["excludes"] = !options.exclude.empty();
    for (const std::string& path : command.data) evaluation["data"].push_back(to_utf8(without_secrets(path)));
  }
  const std::string page = page_of_folder(command.folder, evaluation);
  if (command.out == "-") return console.print_result(page);
  write_file(out, page);
  console.print(fmt::format("wrote {}", shown(out)));
}

/// Returns the file that the command writes, and makes the folder of a part.
std::string prepare_output(const ScoringCommand& command) {
  if (!command.is_part) return command.out;
  make_parts_folder(command.out, command.options.parts);
  return fs::path(command.out) / name_of_part(command.options.part, command.options.parts);
}

void execute(const PredictCommand& command, Console& console) {
  Context context = console.context();
  if (command.out == "-") context.progress = nullptr;  // A bar would run into the predictions.
  const Model model = Model::load(command.folder);
  const std::string out = prepare_output(command);
  const std::uint64_t rows = model.predict_to_csv(command.data, out, command.options, context);
  if (out != "-") console.print(fmt::format("wrote {} to {}", counted(rows, "prediction"), shown(out)));
  if (rows == 0 && command.options.parts > 1) console.print("note     small data may all fall into other parts.");
}

void execute(const RecommendCommand& command, Console& console) {
  Context context = console.context();
  if (command.out == "-") context.progress = nullptr;
  const Model model = Model::load(command.folder);
  const std::string out = prepare_output(command);
  const std::uint64_t users = model.recommend_to_csv(command.data, out, command.options, context);
  if (out != "-") console.print(fmt::format("wrote the top items of {} to {}", counted(users, "user"), shown(out)));
}

void execute(const EvaluateCommand& command, Console& console) {
  const Model model = Model::load(command.folder);
  PredictOptions options = command.options;
  options.intervals |= !command.json && !model.is_for_retrieval();
  const Analysis analysis = command.compare
                                ? model.compare(Model::load(*command.compare), command.data, options, console.context())
                                : model.analyze(command.data, options, console.context());
  const Json report = to_json(analysis);
  if (command.json) return console.print_result(to_text(report));
  const std::string metrics = describe_analysis(report, options.by);
  const std::string intervals = describe_intervals(analysis.intervals);
  if (command.options.intervals || command.compare)
    return console.print_result(metrics + intervals +
                                describe_differences(analysis.differences, command.compare.value_or("")));
  // A script that searches the output for a metric must find just one line.
  console.print_result(metrics);
  if (!intervals.empty()) console.print(intervals.substr(0, intervals.size() - 1));
}

void execute(const ServeCommand& command, Console& console) {
  serve(command.folder, command.options, console.context());
  console.print("stopped");
}

void execute(const ExportCommand& command, Console& console) {
  if (command.int8) return export_int8(command, console);
  const std::uint64_t ids =
      Model::load(command.folder)
          .export_vectors(command.column, command.out, command.data, command.options, console.context());
  if (command.out != "-") console.print(fmt::format("wrote {} to {}", counted(ids, "vector"), shown(command.out)));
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
  for (const std::vector<std::string>& column : report.head) {
    text += fmt::format("{}{:<{}} ", &column == report.head.data() ? "\n" : "", printable(column[0]), width);
    for (const std::string& cell : std::span(column).subspan(1)) text += fmt::format(" {}", in_quotes(cell));
    text += '\n';
  }
  console.print_result(text);
}

void execute(const IngestCommand& command, Console& console) {
  const Json report = ingest_files(command.train, command.options, console.context());
  console.print_result(command.json ? to_text(report) : describe_ingest(report));
}

void execute(const SynthCommand& command, Console& console) {
  const SynthOptions& options = command.options;
  synth(options, console.context());
  console.print(fmt::format("wrote {} to {}", counted(static_cast<std::uint64_t>(options.rows), "generated row"),
                            shown(options.out)));
}

}  // namespace

int run(const std::string& program, const std::vector<std::string>& arguments) {
  catch_signals();
  adapt_to_address_limit();
  Console console;
  const auto fail = [&](std::string_view message, int status) {
    console.print(fmt::format("error: {}", message));
    return status;
  };
  try {
    std::vector<std::string> warnings;
    const Command command = parse_arguments(arguments, &warnings);
    if (needs_python(command)) exec_python(program, arguments);
    for (const std::string& warning : warnings) warn(console.context(), warning);
    std::visit([&](const auto& each) { execute(each, console); }, command);
    return 0;
  } catch (const Interrupted&) {
    console.print("interrupted");
    // Without a signal of its own, it is another rank that got one.
    return kSignalBase + (received_signal() != 0 ? received_signal() : SIGTERM);
  } catch (const InputError& error) {
    return fail(error.what(), kWrongInput);
  } catch (const std::bad_alloc&) {
    return fail(out_of_memory(), kFailure);
  } catch (const std::exception& error) {
    return fail(error.what(), kFailure);
  }
}

}  // namespace shoal::cli
