#pragma once

#include <string>
#include <variant>
#include <vector>

#include "api/ingest.h"
#include "shoal/options.h"
#include "tune/search.h"

namespace shoal::cli {

/// Asks to print a text, which is the answer to --help or --version.
struct PrintCommand {
  std::string text;
};

/// Asks to train one model: `shoal train`.
struct TrainCommand {
  /// Whether the run uses Ray or an object store, which only the Python package reaches.
  bool needs_python() const;

  TrainOptions options;
  std::string cluster;
  bool json = false;
  std::string note;  ///< If a flag has turned `auto` off and no model is named, this line says so.
};

/// Asks for a search over the flags of `train`: `shoal tune`.
struct TuneCommand {
  SearchOptions search;
  std::optional<int> cpus;
  bool json = false;
  std::string cluster;
  std::vector<std::string> common;  ///< The arguments of `train` that all trials have.
};

/// Asks for the HTML page of a run or a search: `shoal report`.
struct ReportCommand {
  std::string folder;
  std::vector<std::string> data;  ///< If there are labelled rows, the page has the model's metrics on them.
  PredictOptions options;
  std::string out;
};

/// What `predict` and `recommend` are both given.
struct ScoringCommand {
  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  std::string out = "-";
  /// Whether `out` is a folder, in which the command writes only the part that the options name.
  bool is_part = false;
  std::string cluster;  ///< If this is set, the Python package has each worker on Ray write one part.
  std::vector<std::string> worker_arguments;  ///< These are the arguments that those workers have in common.
};

/// Asks for a model's prediction for each row: `shoal predict`.
struct PredictCommand : ScoringCommand {};

/// Asks for each user's top items: `shoal recommend`.
struct RecommendCommand : ScoringCommand {};

/// Asks for a model's metrics on labelled rows: `shoal evaluate`.
struct EvaluateCommand {
  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  bool json = false;
  std::optional<std::string> compare;  ///< The folder of a second model.
};

/// Asks for a column's embeddings, or for a model as ONNX or in int8: `shoal export`.
struct ExportCommand {
  /// Whether it writes ONNX, Parquet or NumPy's format, which only the Python package does.
  bool needs_python() const;

  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  std::string column;
  std::string out = "-";
  std::string onnx;  ///< The ONNX file, which the Python package writes.
  bool int8 = false;
  bool overwrite = false;
  bool json = false;
};

/// Asks to answer HTTP requests with a model: `shoal serve`.
struct ServeCommand {
  std::string folder;
  ServeOptions options;
};

/// Asks how Shoal reads some data: `shoal inspect`.
struct InspectCommand {
  std::vector<std::string> data;
  InspectOptions options;
  bool json = false;
};

/// Asks how fast batches arrive, with no model: `shoal ingest`.
struct IngestCommand {
  TrainOptions train;
  IngestOptions options;
  bool json = false;
};

/// Asks for a file of generated click rows: `shoal synth`.
struct SynthCommand {
  SynthOptions options;
};

using Command = std::variant<PrintCommand, TrainCommand, PredictCommand, EvaluateCommand, ExportCommand, InspectCommand,
                             IngestCommand, SynthCommand, TuneCommand, ReportCommand, RecommendCommand, ServeCommand>;

/// Returns the command if it is `predict` or `recommend`, and otherwise null.
const ScoringCommand* as_scoring(const Command& command);
/// Returns whether only the Python package can carry out the command.
bool needs_python(const Command& command);

/// Parses the `arguments` after the program's name. Wrong usage is an `InputError`. `warnings` gets a message for each
/// flag that a later one overrules. If it `prefers_auto`, that is the model of a `train` that has no flag about one.
Command parse_arguments(const std::vector<std::string>& arguments, std::vector<std::string>* warnings = nullptr,
                        bool prefers_auto = true);

/// Returns the line that a shell would take for these arguments, without the secrets of URLs.
std::string invocation_of(const std::vector<std::string>& arguments);

}  // namespace shoal::cli
