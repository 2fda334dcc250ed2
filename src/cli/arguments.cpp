#include "cli/arguments.h"

#include "base/checks.h"
#include "base/file.h"
#include "base/url.h"
#include "base/utf8.h"
#include "cli/data_flags.h"
#include "cli/flags.h"
#include "cli/learning_flags.h"
#include "cli/tune_flags.h"
#include "shoal/shoal.h"
#include "strategy/plan.h"

namespace shoal::cli {
namespace {

void add_json(Flags& flags, bool& json) {
  flags.toggle("--json", "Print the result as one JSON object", [&json] { json = true; });
}

void add_threads(Flags& flags, Resources& resources) {
  flags.number("--threads", "N", resources.threads, "For each worker [the workers share the cores]");
}

void add_strategy_options(Flags& flags, StrategyOptions& options) {
  const auto strategy = [&](const std::string& flag, std::optional<Strategy>& target, const std::string& help) {
    flags.custom(flag, "NAME", help, [flag, &target](const std::string& value) {
      target = static_cast<Strategy>(require_choice(flag, value, strategy_names()));
    });
  };
  flags.group("Strategy; by default the fastest synchronous one");
  strategy("--dense-strategy", options.dense, "For layers: allreduce, ps-sync or ps-async");
  strategy("--sparse-strategy", options.sparse, "For tables: allreduce, sharded, ps-sync or ps-async");
  flags.number("--servers", "N", options.servers, "Parameter servers [one for each host]");
  flags.number("--max-staleness", "N", options.max_staleness,
               "Steps that ps-async may lag [4, or 4 a worker if both parts do]");
}

void add_workers(Flags& flags, TrainOptions& options) {
  flags.group("Workers");
  flags.custom("--workers", "N|MIN:MAX", "Processes that train together [1]", [&](const std::string& value) {
    const std::size_t colon = value.find(':');
    options.resources.workers = to_number<int>("--workers", value.substr(colon + 1));
    if (colon != std::string::npos) options.recovery.min_workers = to_number<int>("--workers", value.substr(0, colon));
  });
  add_threads(flags, options.resources);
  flags.number("--timeout", "SECONDS", options.timeout, "Replace a worker that makes no progress");
  flags.number("--max-restarts", "N", options.recovery.max_restarts, "Go on after so many losses");
  flags.number("--cool-down", "SECONDS", options.recovery.cool_down, "Before growing back to MAX");
  flags.number("--join-timeout", "SECONDS", options.join_timeout,
               "Wait so long for all ranks, or for room on Ray [60]");
}

void add_checkpoint_options(Flags& flags, TrainOptions& options) {
  CheckpointOptions& checkpoints = options.checkpoints;
  flags.group("Checkpoints, in the run folder; also taken after each epoch and on Ctrl-C");
  flags.number("--checkpoint-every", "STEPS", checkpoints.every, "By steps");
  flags.number("--checkpoint-seconds", "S", checkpoints.seconds, "By time");
  flags.number("--keep-checkpoints", "K", checkpoints.keep, "The last K and the best; 0 takes none");
  flags.toggle("--resume", "Go on from the latest, if there is one", [&] { options.resume = true; });
  flags.text("--resume-from", "DIR", options.resume_from, "Or from this checkpoint, or another run's latest");
  flags.text("--warm-start", "DIR", options.warm_start, "Start a new run from a finished model");
}

void add_train_options(Flags& flags, TrainCommand& command) {
  TrainOptions& options = command.options;
  add_data(flags, options.data);
  flags.text("--out", "DIR", options.out, "The run folder, or its URL, where the model is saved");
  flags.toggle("--overwrite", "Replace the run that DIR holds", [&] { options.overwrite = true; });
  flags.toggle("--profile", "Show where each worker's time goes, and save a trace",
               [&] { options.loop.profile = true; });
  add_json(flags, command.json);
  add_column_options(flags, options.columns);
  add_text_options(flags, options.text);
  add_memory_limit(flags, options.memory_limit);
  add_preprocessing(flags, options.columns);
  add_model_options(flags, options);
  add_table_options(flags, options);
  add_training_options(flags, options);
  add_workers(flags, options);
  flags.text("--cluster", "ADDRESS", command.cluster, "Train on Ray: ray://HOST:10001, HOST:6379, auto or local");
  add_strategy_options(flags, options.strategy);
  add_checkpoint_options(flags, options);
}

CLI::App& add_train(CLI::App& program, TrainCommand& command) {
  Flags flags(program, "train", "Train a model on a click log",
              "Examples:\n"
              "  shoal train clicks.csv --out run\n"
              "  shoal train 'logs/*.tsv.gz' --valid today.tsv.gz --workers 2 --out run\n"
              "  shoal train ratings.csv --label liked --sparse user,item --ignore rating");
  add_train_options(flags, command);
  return flags.command();
}

CLI::App& add_tune(CLI::App& program, TuneCommand& command, TrainCommand& common) {
  Flags flags(
      program, "tune", "Train with many settings side by side, and keep the best model",
      "Examples:\n"
      "  shoal tune clicks.csv --grid dim=4,8,16 --grid lr=0.001,0.003 --out search\n"
      "  shoal tune clicks.csv --loguniform sparse-lr=0.01,1 --choice 'hidden=64;256,128' --samples 20 --halving 3");
  add_search_options(flags, command);
  flags.group("Options");
  add_train_options(flags, common);
  return flags.command();
}

CLI::App& add_report(CLI::App& program, ReportCommand& command) {
  Flags flags(program, "report", "Write a page that shows a run or a search", "Example:\n  shoal report run");
  flags.command().add_option("DIR", command.folder, "The folder of a run or a search")->required()->option_text(" ");
  flags.text("--out", "FILE", command.out, "The HTML file to write [DIR/report.html]");
  return flags.command();
}

void add_verbatim(Flags& flags, PredictOptions& options) {
  flags.toggle("--verbatim", "Put no apostrophe before cells that look like formulas",
               [&] { options.verbatim = true; });
}

CLI::App& add_export(CLI::App& program, ExportCommand& command) {
  Flags flags(
      program, "export", "Write a column's ids with their vectors, or the model as ONNX",
      "Examples:\n  shoal export run --vectors item --out items.csv\n  shoal export run clicks.csv --onnx model.onnx");
  flags.command().add_option("DIR", command.folder, "A run folder or a model folder")->required()->option_text(" ");
  flags.paths("DATA", command.data, "Rows that have the ids, unless training had --keep-ids")->option_text("...");
  flags.text("--vectors", "COL", command.column, "The column to export");
  flags.text("--out", "FILE", command.out, "The CSV file for it; - is standard output");
  add_verbatim(flags, command.options);
  flags.text("--onnx", "FILE", command.onnx, "The ONNX file to write, which takes Python")
      ->excludes("--vectors", "--out");
  add_text_options(flags, command.options.text);
  return flags.command();
}

template <typename Scoring>
CLI::App& add_scoring(Flags flags, Scoring& command) {
  flags.command().add_option("DIR", command.folder, "A run folder or a model folder")->required()->option_text(" ");
  add_data(flags, command.data);
  if constexpr (std::is_same_v<Scoring, PredictCommand>) {
    flags.text("--out", "FILE", command.out, "The CSV file to write; - is standard output");
    flags.list("--keep", "A,B", command.options.keep, "Columns to write before the prediction, such as ids");
    add_verbatim(flags, command.options);
  } else {
    add_json(flags, command.json);
    flags.text("--group", "COL", command.options.group, "Also measure AUC within each of its values");
    flags.text("--by", "COL", command.options.by, "Break the metrics down by its values");
    flags.toggle("--importance", "Rank the columns by what shuffling each one costs",
                 [&] { command.options.importance = true; });
  }
  add_text_options(flags, command.options.text);
  add_memory_limit(flags, command.options.memory_limit);
  add_pipe_timeout(flags, command.options.text.pipe_timeout);
  flags.group("Workers");
  flags.number("--workers", "N", command.options.resources.workers, "Groups of threads, in one process");
  add_threads(flags, command.options.resources);
  return flags.command();
}

CLI::App& add_inspect(CLI::App& program, InspectCommand& command) {
  Flags flags(program, "inspect", "Show how Shoal reads the data: rows, roles and statistics",
              "Example:\n  shoal inspect clicks.csv --sparse hour");
  add_data(flags, command.data);
  add_json(flags, command.json);
  flags.number("--head", "N", command.options.head, "Also show the first N rows, as they are read");
  flags.text("--task", "NAME", command.options.task, "binary or regression");
  add_column_options(flags, command.options.columns);
  add_text_options(flags, command.options.text);
  add_pipe_timeout(flags, command.options.text.pipe_timeout);
  return flags.command();
}

CLI::App& add_ingest(CLI::App& program, IngestCommand& command) {
  Flags flags(program, "ingest", "Measure how fast batches arrive, with no model",
              "Example:\n  shoal ingest 'logs/*.parquet' --workers 2 --memory-limit 512MB --seconds 10");
  TrainOptions& train = command.train;
  add_data(flags, train.data);
  add_json(flags, command.json);
  flags.number("--epochs", "N", train.loop.epochs, "[1, or as many as --seconds allows]");
  flags.number("--seconds", "S", command.options.seconds, "Take batches for so long");
  flags.number("--batch-size", "N", train.loop.batch_size, "Rows in a batch, over all workers");
  flags.toggle("--no-shuffle", "Take the rows in file order", [&] { train.loop.shuffle = false; });
  flags.number("--prefetch-blocks", "N", command.options.prefetch_blocks,
               "Of 1,024 rows, to read ahead from disk [256]");
  flags.number("--workers", "N", train.resources.workers, "That take batches, each as a thread");
  add_threads(flags, train.resources);
  add_column_options(flags, train.columns);
  add_text_options(flags, train.text);
  add_memory_limit(flags, train.memory_limit);
  add_pipe_timeout(flags, train.timeout);
  add_preprocessing(flags, train.columns);
  return flags.command();
}

CLI::App& add_synth(CLI::App& program, SynthOptions& options) {
  Flags flags(program, "synth", "Write generated click rows, with a signal that a model can learn",
              "Example:\n  shoal synth --rows 100000 --out clicks.csv");
  flags
      .custom("--rows", "N", "How many (required)",
              [&](const std::string& value) { options.rows = to_number<std::int64_t>("--rows", value); })
      ->required();
  flags.text("--out", "FILE", options.out, "The CSV file to write; gzip if it ends in .gz (required)")->required();
  flags.text("--workload", "NAME", options.workload, "small or standard: up to 10^5 or 10^6 ids a column");
  flags.number("--seed", "N", options.seed, "Picks the rows; the signal stays the same");
  return flags.command();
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
    throw InputError(fmt::format("there is no option {}.{} See {} --help.", printable(flag), suggestion(flag, known),
                                 command == &program ? "shoal" : "shoal " + command->get_name()));
  }
}

/// A flag that takes one value keeps its last, so that a script can override what it starts with.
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

std::string invocation_of(const Names& arguments) {
  std::string line = "shoal";
  for (const std::string& word : arguments) {
    const std::size_t value = word.starts_with("--") ? word.find('=') + 1 : 0;
    line += " " + shell_quoted(word.substr(0, value) + without_secrets(word.substr(value)));
  }
  return to_utf8(line);
}

Command parse_arguments(const Names& arguments, Names* warnings) {
  CLI::App program("Shoal trains click-through-rate models, on one worker or several.", "shoal");
  program.set_version_flag("--version", fmt::format("shoal {}", version()), "Print the version and exit");
  program.require_subcommand(1);
  program.get_formatter()->column_width(28);
  program.footer("Run shoal COMMAND --help for a command's options.");

  TrainCommand train;
  PredictCommand predict;
  EvaluateCommand evaluate;
  InspectCommand inspect;
  IngestCommand ingest;
  ExportCommand exported;
  SynthCommand synth;
  TuneCommand tune;
  TrainCommand common;
  ReportCommand report;
  const CLI::App& train_app = add_train(program, train);
  const CLI::App& predict_app = add_scoring({program, "predict", "Write each row's prediction, in input order",
                                             "Example:\n  shoal predict run new.csv --out scores.csv"},
                                            predict);
  const CLI::App& evaluate_app = add_scoring(
      {program, "evaluate", "Measure a model on labelled rows", "Example:\n  shoal evaluate run test.csv --json"},
      evaluate);
  const CLI::App& tune_app = add_tune(program, tune, common);
  const CLI::App& report_app = add_report(program, report);
  const CLI::App& export_app = add_export(program, exported);
  const CLI::App& inspect_app = add_inspect(program, inspect);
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
  if (train_app.parsed()) return resolve_flags(train_app, train.options), train;
  if (export_app.parsed() && exported.column.empty() && exported.onnx.empty())
    throw InputError("say what to export: --vectors COL or --onnx FILE.");
  if (export_app.parsed()) return exported;
  if (predict_app.parsed()) return predict;
  if (evaluate_app.parsed()) return evaluate;
  if (inspect_app.parsed()) return inspect;
  if (ingest_app.parsed()) return ingest;
  return synth;
}

}  // namespace shoal::cli
