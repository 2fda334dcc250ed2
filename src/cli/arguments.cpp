#include "cli/arguments.h"

#include "api/retrieval_settings.h"
#include "base/checks.h"
#include "base/file.h"
#include "base/url.h"
#include "base/utf8.h"
#include "cli/flags.h"
#include "cli/part_flags.h"
#include "cli/tune_flags.h"
#include "data/side_options.h"
#include "model/model_options.h"
#include "model/precision.h"
#include "options/settings.h"
#include "options/table.h"
#include "shoal/shoal.h"

namespace shoal::cli {
namespace {

using Section = Option::Section;

// Each `add_` function of a command declares it with its flags. Commands that do not train take some flags of the
// option table all the same. They parse those into `shared`, and copy what they need when parsing is done.

void add_json(const Flags& flags, bool& json) { flags.add("--json", "", &json, "Print the result as one JSON object"); }

void add_folder(const Flags& flags, std::string& folder, const std::string& help = "A run folder or a model folder") {
  flags.command().add_option("DIR", folder, help)->required()->option_text(" ");
}

void add_pipe_timeout(const Flags& flags, double& seconds) {
  flags.add("--timeout", "SECONDS", &seconds, "Give up on a pipe or a store that gives nothing");
}

void add_verbatim(const Flags& flags, PredictOptions& options) {
  flags.add("--verbatim", "", &options.verbatim, "Put no apostrophe before cells that look like formulas");
}

void add_train_flags(Flags& flags, TrainCommand& command) {
  for (int index = 0; index <= static_cast<int>(Section::kLast); ++index) {
    const auto section = static_cast<Section>(index);
    flags.add_section(section, command.options);
    if (section == Section::kGeneral) add_json(flags, command.json);
    if (section == Section::kWorkers)
      flags.add("--cluster", "ADDRESS", &command.cluster, "Train on Ray: ray://HOST:10001, HOST:6379, auto or local");
  }
}

CLI::App& add_train(CLI::App& program, TrainCommand& command) {
  Flags flags(program, "train", "Train a model on a click log",
              "Examples:\n"
              "  shoal train clicks.csv --out run\n"
              "  shoal train 'logs/*.tsv.gz' --valid today.tsv.gz --workers 2 --out run\n"
              "  shoal train ratings.csv --label liked --sparse user,item --ignore rating\n"
              "  shoal train log.csv --task retrieval --user user --item item --out run\n\n"
              "Retrieval has other defaults: --dim 64, --batch-size 256, --top 20, no --tower, and rowwise-adagrad.");
  add_train_flags(flags, command);
  return flags.command();
}

CLI::App& add_tune(CLI::App& program, TuneCommand& command, TrainCommand& common) {
  Flags flags(
      program, "tune", "Train with many settings side by side, and keep the best model",
      "Examples:\n"
      "  shoal tune clicks.csv --grid dim=4,8,16 --grid lr=0.001,0.003 --out search\n"
      "  shoal tune clicks.csv --loguniform sparse-lr=0.01,1 --choice 'hidden=64;256,128' --samples 20 --halving 3");
  add_search_flags(flags, command);
  add_train_flags(flags, common);
  return flags.command();
}

CLI::App& add_report(CLI::App& program, ReportCommand& command) {
  const Flags flags(program, "report", "Write a page that shows a run or a search", "Example:\n  shoal report run");
  add_folder(flags, command.folder, "The folder of a run or a search");
  flags.add("--out", "FILE", &command.out, "The HTML file to write [DIR/report.html]");
  return flags.command();
}

CLI::App& add_export(CLI::App& program, ExportCommand& command, TrainOptions& shared) {
  Flags flags(
      program, "export", "Write a column's ids with their vectors, or the model as ONNX or in int8",
      "Examples:\n  shoal export run --vectors item --out items.csv\n  shoal export run clicks.csv --onnx model.onnx\n"
      "  shoal export run test.csv --int8 --out small");
  add_folder(flags, command.folder);
  flags.command()
      .add_option("DATA", command.data,
                  "Rows that have the ids, unless training had --keep-ids; or rows that measure --int8")
      ->option_text("...");
  flags.add("--vectors", "COL", &command.column,
            "The column to export; a retrieval model's user or item gives its tower");
  flags.add("--out", "FILE", &command.out, "The CSV file for it; - is standard output. .parquet and .npz take Python");
  add_verbatim(flags, command.options);
  flags.add("--onnx", "FILE", &command.onnx, "The ONNX file to write, which takes Python")
      ->excludes("--vectors", "--out");
  CLI::Option* int8 = flags.add("--int8", "", &command.int8, "Write the model with int8 tables, to the folder --out")
                          ->excludes("--vectors", "--onnx", "--verbatim");
  flags.add("--overwrite", "", &command.overwrite, "Replace the model that this folder holds")->needs(int8);
  flags.add("--json", "", &command.json, "Print what int8 has cost as one JSON object")->needs(int8);
  flags.add_section(Section::kFiles, shared, "--memory-limit");
  flags.command().final_callback([&] { command.options.text = shared.text; });
  return flags.command();
}

/// Declares the flags that `predict` and `evaluate` have in common.
CLI::App& add_scoring_flags(Flags& flags, std::string& folder, Names& data, PredictOptions& options,
                            TrainOptions& shared) {
  add_folder(flags, folder);
  flags.add_from_table("DATA", shared);
  flags.add("--join", "FILE:KEY", &options.join, "A newer table in place of the model's");
  flags.add("--history-from", "FILE", &options.history_from, "A log whose rows add to the model's histories");
  flags.add_section(Section::kFiles, shared);
  add_pipe_timeout(flags, shared.text.pipe_timeout);
  flags.set_heading("Workers");
  flags.add("--workers", "N", &shared.resources.workers, "Groups of threads, in one process");
  flags.add_from_table("--threads", shared);
  flags.add("--device", "NAME", &options.device, "What scores the rows: cpu, or cuda for the first GPU");
  flags.add_custom("--precision", "NAME", "Of matrix products on the CPU: fp32, bf16, int8 or auto [fp32]",
                   [&](const std::string& name) { options.precision = prediction_precision_named(name); });
  flags.command().final_callback([&] {
    data = shared.data;
    options.text = shared.text;
    options.memory_limit = shared.memory_limit;
    options.resources = shared.resources;
  });
  return flags.command();
}

CLI::App& add_predict(CLI::App& program, PredictCommand& command, TrainOptions& shared) {
  Flags flags(program, "predict", "Write each row's prediction, in input order",
              "Example:\n  shoal predict run new.csv --out scores.csv");
  flags.add("--out", "FILE", &command.out, "The CSV file to write; - is standard output");
  flags.add("--keep", "A,B", &command.options.keep, "Columns to write before the prediction, such as ids");
  add_verbatim(flags, command.options);
  CLI::App& app = add_scoring_flags(flags, command.folder, command.data, command.options, shared);
  add_part_flags(flags, command);
  return app;
}

/// Declares the flags that say from which items a user's top ones are chosen.
void add_candidate_flags(Flags& flags, PredictOptions& options) {
  flags.add_paths("--items", "FILE...", options.items, "The items to choose from [a retrieval model's catalogue]");
  flags.add_paths("--exclude", "SEEN...", options.exclude, "A log, whose items are left out for its users");
  flags.add("--rank-with", "DIR", &options.rank_with, "A ranking model, which orders the candidates");
  flags.add("--candidates", "N", &options.candidates, "So many are retrieved for it [100, or K]");
}

CLI::App& add_recommend(CLI::App& program, RecommendCommand& command, TrainOptions& shared) {
  Flags flags(program, "recommend", "Write each user's top items",
              "Examples:\n  shoal recommend run users.csv --top 10 --exclude log.csv --out top.csv\n"
              "  shoal recommend run users.csv --top 10 --rank-with ranker");
  flags.add("--top", "K", &command.options.top, "The number of items for each user [20]");
  flags.add("--out", "FILE", &command.out, "The CSV file to write; - is standard output");
  add_candidate_flags(flags, command.options);
  flags.add("--user", "COL", &command.options.user, "For a ranking model alone: the users' id [their first column]");
  flags.add("--item", "COL", &command.options.item, "For a ranking model alone: the items' id [their first column]");
  add_verbatim(flags, command.options);
  CLI::App& app = add_scoring_flags(flags, command.folder, command.data, command.options, shared);
  add_part_flags(flags, command);
  // These two are refused with the reason, and the help leaves them out.
  for (const char* flag : {"--device", "--precision"}) app.get_option(flag)->group("");
  return app;
}

CLI::App& add_evaluate(CLI::App& program, EvaluateCommand& command, TrainOptions& shared) {
  Flags flags(program, "evaluate", "Measure a model on labelled rows",
              "Examples:\n  shoal evaluate run test.csv --json\n  shoal evaluate run test.csv --compare earlier-run");
  add_json(flags, command.json);
  flags.add("--group", "COL", &command.options.group, "Also measure AUC within each of its values");
  flags.add("--top", "K", &command.options.top,
            "Also rank each group's rows: NDCG@K, MRR and hit rate@K. Retrieval ranks the catalogue [20]");
  flags.add("--by", "COL", &command.options.by, "Break the metrics down by its values");
  flags.add("--importance", "", &command.options.importance, "Rank the columns by what shuffling each one costs");
  flags.add("--intervals", "", &command.options.intervals,
            "Put the 95% intervals in the result, and not on standard error");
  flags.add_custom("--compare", "DIR", "Say whether the model differs from this one by more than noise",
                   [&](const std::string& folder) { command.compare = folder; });
  flags.set_heading("For a retrieval model");
  add_candidate_flags(flags, command.options);
  flags.set_heading("Options");
  return add_scoring_flags(flags, command.folder, command.data, command.options, shared);
}

CLI::App& add_serve(CLI::App& program, ServeCommand& command) {
  Flags flags(program, "serve", "Answer HTTP requests with the latest model in a folder",
              "Example:\n  shoal serve run &\n"
              R"(  curl localhost:8080/predict -d '{"shared": {"user": 7}, "rows": [{"item": "a"}, {"item": "b"}]}')");
  ServeOptions& options = command.options;
  add_folder(flags, command.folder);
  flags.add("--host", "ADDRESS", &options.host, "Any but loopback needs a token, in the variable SHOAL_TOKEN");
  flags.add("--port", "N", &options.port, "0 takes a free one");
  flags.add("--name", "NAME", &options.name, "The model's name under /v2/models [any]");
  flags.add("--threads", "N", &options.threads, "[one for each core]");
  flags.set_heading("Limits");
  flags.add("--max-rows", "N", &options.max_rows, "In a request");
  flags.add("--max-body", "BYTES", &options.max_body, "Of a request");
  flags.add("--max-connections", "N", &options.max_connections, "At a time");
  flags.add("--timeout", "SECONDS", &options.timeout, "For a request to arrive once it has begun");
  return flags.command();
}

CLI::App& add_inspect(CLI::App& program, InspectCommand& command, TrainOptions& shared) {
  Flags flags(program, "inspect", "Show how Shoal reads the data: rows, roles and statistics",
              "Example:\n  shoal inspect clicks.csv --sparse hour");
  flags.add_from_table("DATA", shared);
  add_json(flags, command.json);
  flags.add("--head", "N", &command.options.head, "Also show the first N rows, as they are read");
  flags.add_from_table("--task", shared);
  flags.add_section(Section::kColumns, shared);
  flags.add_section(Section::kFiles, shared, "--memory-limit");
  add_pipe_timeout(flags, shared.text.pipe_timeout);
  flags.command().final_callback([&] {
    command.data = shared.data;
    command.options.text = shared.text;
    command.options.columns = shared.columns;
    command.options.task = shared.model.task;
  });
  return flags.command();
}

CLI::App& add_ingest(CLI::App& program, IngestCommand& command) {
  Flags flags(program, "ingest", "Measure how fast batches arrive, with no model",
              "Example:\n  shoal ingest 'logs/*.parquet' --workers 2 --memory-limit 512MB --seconds 10");
  TrainOptions& train = command.train;
  flags.add_from_table("DATA", train);
  add_json(flags, command.json);
  flags.add("--epochs", "N", &train.loop.epochs, "[1, or as many as --seconds allows]");
  flags.add("--seconds", "S", &command.options.seconds, "Take batches for so long");
  flags.add("--batch-size", "N", &train.loop.batch_size, "Rows in a batch, over all workers");
  flags.add("--no-shuffle", "", &train.loop.shuffle, "Take the rows in file order");
  flags.add("--prefetch-blocks", "N", &command.options.prefetch_blocks, "Of 1,024 rows, to read ahead from disk [256]");
  flags.add("--workers", "N", &train.resources.workers, "That take batches, each as a thread");
  flags.add_from_table("--threads", train);
  flags.add_from_table("--task", train);
  flags.add_section(Section::kColumns, train);
  flags.add_section(Section::kFiles, train);
  add_pipe_timeout(flags, train.timeout);
  flags.add_section(Section::kPreprocessing, train);
  return flags.command();
}

CLI::App& add_synth(CLI::App& program, SynthOptions& options) {
  const Flags flags(program, "synth", "Write generated click rows, with a signal that a model can learn",
                    "Example:\n  shoal synth --rows 100000 --out clicks.csv");
  flags.add("--rows", "N", &options.rows, "")->description("How many (required)")->required();
  flags.add("--out", "FILE", &options.out, "The CSV file to write; gzip if it ends in .gz (required)")->required();
  flags.add("--workload", "NAME", &options.workload, "small or standard: up to 10^5 or 10^6 ids a column");
  flags.add("--seed", "N", &options.seed, "Picks the rows; the signal stays the same");
  return flags.command();
}

/// Returns whether a flag is about the model, its table, its optimizers or its batch. Keeping ids changes no weight.
bool is_about_model(std::string_view flag) {
  const Option* option = find_option(flag);
  if (option == nullptr || flag == "--task" || flag == "--keep-ids") return false;
  return option->section == Section::kModel || option->section == Section::kTable ||
         option->section == Section::kOptimizers || flag == "--loss" || flag == "--batch-size";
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
    throw InputError(fmt::format("there is no option {}.{} See {} --help.", printable(flag), suggestion(flag, known),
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
  CLI::App program("Shoal trains click-through-rate models, on one worker or several.", "shoal");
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
  const CLI::App& report_app = add_report(program, report);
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
