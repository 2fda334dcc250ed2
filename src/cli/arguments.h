#pragma once

#include <string>
#include <variant>
#include <vector>

#include "api/ingest.h"
#include "shoal/options.h"
#include "tune/search.h"

namespace shoal::cli {

/// The answer to --help or --version.
struct PrintCommand {
  std::string text;
};

struct TrainCommand {
  /// Ray and Arrow's object stores are reached through the Python package.
  bool needs_python() const;

  TrainOptions options;
  std::string cluster;
  bool json = false;
};

struct TuneCommand {
  SearchOptions search;
  std::optional<int> cpus;
  bool json = false;
  std::vector<std::string> common;  ///< The arguments of `train` that all trials have.
};

struct ReportCommand {
  std::string folder;
  std::string out;
};

struct PredictCommand {
  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  std::string out = "-";
};

struct EvaluateCommand {
  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  bool json = false;
};

struct ExportCommand {
  std::string folder;
  std::vector<std::string> data;
  PredictOptions options;
  std::string column;
  std::string out = "-";
  std::string onnx;  ///< The Python package writes it.
};

struct InspectCommand {
  std::vector<std::string> data;
  InspectOptions options;
  bool json = false;
};

struct IngestCommand {
  TrainOptions train;
  IngestOptions options;
  bool json = false;
};

struct SynthCommand {
  SynthOptions options;
};

using Command = std::variant<PrintCommand, TrainCommand, PredictCommand, EvaluateCommand, ExportCommand, InspectCommand,
                             IngestCommand, SynthCommand, TuneCommand, ReportCommand>;

/// `arguments` are those after the program's name. Wrong usage is an `InputError`. `warnings` gets one for each flag
/// that a later one overrules.
Command parse_arguments(const std::vector<std::string>& arguments, std::vector<std::string>* warnings = nullptr);

/// The line that a shell would take for them, without the secrets of URLs.
std::string invocation_of(const std::vector<std::string>& arguments);

}  // namespace shoal::cli
