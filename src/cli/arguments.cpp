#include "cli/arguments.h"

#include "api/retrieval_settings.h"
#include "base/checks.h"
#include "base/file.h"
#include "base/url.h"
#include "base/utf8.h"
#include "cli/command_flags.h"
#include "cli/part_flags.h"
#include "cli/tune_flags.h"
#include "data/side_options.h"
#include "model/model_options.h"
#include "options/settings.h"
#include "options/table.h"
#include "shoal/shoal.h"

namespace shoal::cli {
namespace {

/// Returns whether a flag is about the model, its table, its optimizers or its batch. Keeping ids changes no weight.
bool is_about_model(std::string_view flag) {
  const Option* option = find_option(flag);
  if (option == nullptr || flag == "--task" || flag == "--keep-ids") return false;
  return option->section == Option::Section::kModel || option->section == Option::Section::kTable ||
         option->section == Option::Section::kOptimizers || flag == "--loss" || flag == "--batch-size";
}

/// Makes the model `auto` unless a flag is about it. If a new run then gets a DeepFM by default, it writes the note.
void prefer_auto(TrainCommand& train) {
  TrainOptions& options = train.options;
  if (is_retrieval(options.model) || names_sides(options.columns) || options.follow) return;
  const auto flag = std::ranges::find_if(options.given, is_about_model);
  if (flag == options.given.end()) {
    options.model.name = kAutoModel;
    return;
  }
  if (was_given(options, "--model") || !options.warm_start.empty() || options.resume || !options.resume_from.empty())
    return;
  train.note = fmt::format(
      "note     with {}, the model is a plain DeepFM. --model auto would keep that and choose the rest.", *flag);
}

/// Notes which flags `train` was given, and throws if the model has no use for one, even with its default value.
void note_given_flags(const CLI::App& train, TrainOptions& options) {
  for (const CLI::Option* option : train.get_options()) {
    if (option->count() > 0) options.given.push_back(option->get_name());
  }
  if (!options.warm_start.empty() && train.count("--task") == 0) options.model.task.clear();
  if (!options.warm_start.empty() && train.count("--model") == 0) return options.model.name.clear();
  if (is_retrieval(options.model) || names_sides(options.columns)) resolve_retrieval_model(options);
  for (const std::string& flag : options.given) require_model_takes(options.model.name, flag);
}

/// Names a mistyped command or flag before CLI11 can mistake what follows it for data.
void check_spelling(const CLI::App& program, const Names& arguments) {
  const CLI::App* command = &program;
  Names commands;
  for (const CLI::App* each : program.get_subcommands({})) commands.push_back(each->get_name());
  if (arguments.empty()) throw InputError(fmt::format("name a command: {}. See shoal --help.", listed(commands)));
  if (!arguments[0].starts_with('-')) {
    command = program.get_subcommand(static_cast<int>(require_choice("the command", arguments[0], commands)));
  }
  Names known;
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    for (const std::string& name : option->get_snames()) known.push_back("-" + name);
  }
  for (const std::string& argument : arguments) {
    if (argument == "--") break;
    const std::string flag = argument.substr(0, argument.find('='));
    const bool is_flag = flag.starts_with("--") ||
                         (flag.size() > 1 && flag[0] == '-' && std::isalpha(static_cast<unsigned char>(flag[1])) != 0);
    if (!is_flag || std::find(known.begin(), known.end(), flag) != known.end()) continue;
    const bool means_lr = flag == "--learning-rate" && std::ranges::count(known, "--lr") > 0;
    throw InputError(fmt::format("there is no option {}.{} See {} --help.", printable(flag),
                                 means_lr ? " Did you mean --lr?" : suggestion(flag, known),
                                 command == &program ? "shoal" : "shoal " + command->get_name()));
  }
}

/// Returns a warning for each flag that a later one overrules. A flag that takes one value keeps its last, so that a
/// script can override what it starts with.
Names describe_overruled_flags(const CLI::App& command) {
  Names warnings;
  for (const CLI::Option* option : command.get_options()) {
    const bool takes_one = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeLast &&
                           option->get_expected_max() == 1 && !option->get_trigger_on_parse();
    const Names& values = option->results();
    if (!takes_one || values.empty()) continue;
    const auto other = std::ranges::find_if(values, [&](const std::string& value) { return value != values.back(); });
    if (other == values.end()) continue;
    warnings.push_back(fmt::format("{} is given {} times, but takes one value. {} counts, and {} does not.",
                                   option->get_name(), values.size(), in_quotes(without_secrets(values.back())),
                                   in_quotes(without_secrets(*other))));
  }
  if (command.get_option_no_throw("--header") != nullptr && command.count("--header") > 0 &&
      command.count("--no-header") > 0)
    warnings.emplace_back("--header and --no-header are both given. --no-header counts.");
  return warnings;
}

}  // namespace

bool TrainCommand::needs_python() const {
  return !cluster.empty() || is_url(options.out) || is_url(options.resume_from) || is_url(options.warm_start);
}

bool ExportCommand::needs_python() const {
  const std::string suffix = lower(fs::path(out).extension().string());
  return !int8 && (!onnx.empty() || suffix == ".parquet" || suffix == ".npz" || suffix == ".npy");
}

const ScoringCommand* as_scoring(const Command& command) {
  if (const auto* predict = std::get_if<PredictCommand>(&command)) return predict;
  return std::get_if<RecommendCommand>(&command);
}

bool needs_python(const Command& command) {
  if (const auto* train = std::get_if<TrainCommand>(&command)) return train->needs_python();
  if (const auto* exported = std::get_if<ExportCommand>(&command)) return exported->needs_python();
  if (const auto* tune = std::get_if<TuneCommand>(&command)) return !tune->cluster.empty();
  return as_scoring(command) != nullptr && !as_scoring(command)->cluster.empty();
}

std::string invocation_of(const Names& arguments) {
  std::string line = "shoal";
  for (const std::string& word : arguments) {
    const std::size_t value = word.starts_with("--") ? word.find('=') + 1 : 0;
    line += " " + shell_quoted(word.substr(0, value) + without_secrets(word.substr(value)));
  }
  return to_utf8(line);
}

Command parse_arguments(const Names& arguments, Names* warnings, bool prefers_auto) {
  CLI::App program("Shoal trains and serves recommendation models, on one worker or several.", "shoal");
  program.set_version_flag("--version", fmt::format("shoal {}", version()), "Print the version and exit");
  program.require_subcommand(1);
  program.get_formatter()->column_width(28);
  program.footer("Run shoal COMMAND --help for a command's options.");

  TrainCommand train;
  PredictCommand predict;
  RecommendCommand recommend;
  EvaluateCommand evaluate;
  InspectCommand inspect;
  IngestCommand ingest;
  ExportCommand exported;
  SynthCommand synth;
  ServeCommand serve;
  TuneCommand tune;
  TrainCommand common;
  ReportCommand report;
  TrainOptions shared;
  const CLI::App& train_app = add_train(program, train);
  const CLI::App& predict_app = add_predict(program, predict, shared);
  const CLI::App& recommend_app = add_recommend(program, recommend, shared);
  const CLI::App& evaluate_app = add_evaluate(program, evaluate, shared);
  const CLI::App& serve_app = add_serve(program, serve);
  const CLI::App& tune_app = add_tune(program, tune, common);
  const CLI::App& report_app = add_report(program, report, shared);
  const CLI::App& export_app = add_export(program, exported, shared);
  const CLI::App& inspect_app = add_inspect(program, inspect, shared);
  const CLI::App& ingest_app = add_ingest(program, ingest);
  add_synth(program, synth.options);

  check_spelling(program, arguments);
  try {
    Names reversed(arguments.rbegin(), arguments.rend());
    program.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{program.help()};
  } catch (const CLI::CallForVersion& call) {
    return PrintCommand{std::string(call.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}. See shoal {} --help.", printable(error.what()), printable(arguments[0])));
  }
  if (warnings != nullptr) *warnings = describe_overruled_flags(*program.get_subcommands()[0]);
  train.options.invocation = invocation_of(arguments);
  if (tune_app.parsed()) return resolve_search(tune, common, train_app, arguments), tune;
  if (report_app.parsed()) return report;
  if (train_app.parsed()) {
    note_given_flags(train_app, train.options);
    if (prefers_auto) prefer_auto(train);
    if (train.options.follow && train.needs_python())
      throw InputError("--follow trains on this machine, so it takes no --cluster, and no URL for a folder.");
    return train;
  }
  if (export_app.parsed() && exported.column.empty() && exported.onnx.empty() && !exported.int8)
    throw InputError("say what to export: --vectors COL or --onnx FILE or --int8.");
  if (exported.int8 && exported.out == "-") throw InputError("--int8 needs --out, the folder for the smaller model.");
  if (export_app.parsed()) return exported;
  if (predict_app.parsed()) return resolve_parts(predict, arguments), predict;
  if (recommend_app.parsed()) return resolve_parts(recommend, arguments), recommend;
  if (evaluate_app.parsed()) return evaluate;
  if (serve_app.parsed()) return serve;
  if (inspect_app.parsed()) return inspect;
  if (ingest_app.parsed()) return ingest;
  return synth;
}

}  // namespace shoal::cli
