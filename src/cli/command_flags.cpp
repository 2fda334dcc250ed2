#include "cli/command_flags.h"

#include "cli/part_flags.h"
#include "cli/tune_flags.h"
#include "model/precision.h"

namespace shoal::cli {
namespace {

void add_json(const Flags& flags, bool& json) { flags.add("--json", "", &json, "Print the result as one JSON object"); }

void add_folder(const Flags& flags, std::string& folder) {
  flags.command().add_option("DIR", folder, "A run folder or a model folder")->required()->option_text(" ");
}

void add_pipe_timeout(const Flags& flags, double& seconds) {
  flags.add("--timeout", "SECONDS", &seconds, "Give up on a pipe or a store that gives nothing");
}

void add_verbatim(const Flags& flags, PredictOptions& options) {
  flags.add("--verbatim", "", &options.verbatim, "Put no apostrophe before cells that look like formulas");
}

void add_train_flags(Flags& flags, TrainCommand& command) {
  for (int index = 0; index <= static_cast<int>(Option::Section::kLast); ++index) {
    const auto section = static_cast<Option::Section>(index);
    flags.add_section(section, command.options);
    if (section == Option::Section::kGeneral) add_json(flags, command.json);
    if (section == Option::Section::kWorkers)
      flags.add("--cluster", "ADDRESS", &command.cluster, "Train on Ray: ray://HOST:10001, HOST:6379, auto or local");
  }
}

/// Declares the flags that `predict` and `evaluate` have in common.
CLI::App& add_scoring_flags(Flags& flags, std::string& folder, Names& data, PredictOptions& options,
                            TrainOptions& shared) {
  add_folder(flags, folder);
  flags.add_from_table("DATA", shared);
  flags.add("--join", "FILE:KEY", &options.join, "A newer table in place of the model's");
  flags.add("--history-from", "FILE", &options.history_from, "A log whose rows add to the model's histories");
  flags.add_section(Option::Section::kFiles, shared);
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

/// Declares the flags that say from which items a user's top ones are chosen.
void add_candidate_flags(Flags& flags, PredictOptions& options) {
  flags.add_paths("--items", "FILE...", options.items, "The items to choose from [a retrieval model's catalogue]");
  flags.add_paths("--exclude", "SEEN...", options.exclude, "A log, whose items are left out for its users");
  flags.add("--rank-with", "DIR", &options.rank_with, "A ranking model, which orders the candidates");
  flags.add("--candidates", "N", &options.candidates, "So many are retrieved for it [100, or K]");
}

void add_group_flags(const Flags& flags, PredictOptions& options) {
  flags.add("--group", "COL", &options.group, "Also measure AUC within each of its values");
  flags.add("--top", "K", &options.top,
            "Also rank each group's rows: NDCG@K, MRR and hit rate@K. Retrieval ranks the catalogue [20]");
}

}  // namespace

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
  flags.add_section(Option::Section::kFiles, shared, "--memory-limit");
  flags.command().final_callback([&] { command.options.text = shared.text; });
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
  add_group_flags(flags, command.options);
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

CLI::App& add_report(CLI::App& program, ReportCommand& command, TrainOptions& shared) {
  Flags flags(program, "report", "Write a page that shows a run or a search",
              "Examples:\n  shoal report run\n  shoal report run test.csv");
  add_group_flags(flags, command.options);
  flags.set_heading("For a retrieval model");
  add_candidate_flags(flags, command.options);
  flags.set_heading("Options");
  CLI::App& app = add_scoring_flags(flags, command.folder, command.data, command.options, shared);
  app.get_option("DIR")->description("The folder of a run or a search");
  CLI::Option* data = app.get_option("DATA")->required(false);
  data->description("Labelled rows, on which the page measures the model and the importance of its columns");
  for (CLI::Option* option : app.get_options()) {
    if (option->get_positional() || option == app.get_help_ptr()) continue;
    // With a text of its own, the help does not repeat the need beside each flag.
    option->needs(data)->option_text(option->get_option_text().empty() ? " " : option->get_option_text());
  }
  flags.set_heading("Options");
  flags.add("--out", "FILE", &command.out, "The HTML file to write [DIR/report.html]");
  return app;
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
  flags.add_section(Option::Section::kColumns, shared);
  flags.add_section(Option::Section::kFiles, shared, "--memory-limit");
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
  flags.add_section(Option::Section::kColumns, train);
  flags.add_section(Option::Section::kFiles, train);
  add_pipe_timeout(flags, train.timeout);
  flags.add_section(Option::Section::kPreprocessing, train);
  return flags.command();
}

CLI::App& add_synth(CLI::App& program, SynthOptions& options) {
  const Flags flags(program, "synth", "Write generated click rows, with a signal that a model can learn",
                    "Examples:\n  shoal synth --rows 100000 --out clicks.csv\n"
                    "  shoal synth --workload shop --rows 200000 --out shop");
  flags.add("--rows", "N", &options.rows, "")->description("How many (required)")->required();
  flags.add("--out", "FILE", &options.out, "The CSV file, gzip if it ends in .gz; or a shop's folder (required)")
      ->required();
  flags.add("--workload", "NAME", &options.workload,
            "small or standard: up to 10^5 or 10^6 ids a column. shop: users, items and a log, in the folder --out");
  flags.add("--seed", "N", &options.seed, "Picks the rows; the signal stays the same");
  return flags.command();
}

}  // namespace shoal::cli
