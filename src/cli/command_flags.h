#pragma once

#include "cli/arguments.h"
#include "cli/flags.h"

// Each of these functions declares a command with its flags. Commands that do not train take some flags of the
// option table all the same. They parse those into `shared`, and copy what they need when parsing is done.

namespace shoal::cli {

CLI::App& add_train(CLI::App& program, TrainCommand& command);
CLI::App& add_tune(CLI::App& program, TuneCommand& command, TrainCommand& common);
CLI::App& add_export(CLI::App& program, ExportCommand& command, TrainOptions& shared);
CLI::App& add_predict(CLI::App& program, PredictCommand& command, TrainOptions& shared);
CLI::App& add_recommend(CLI::App& program, RecommendCommand& command, TrainOptions& shared);
CLI::App& add_evaluate(CLI::App& program, EvaluateCommand& command, TrainOptions& shared);
CLI::App& add_report(CLI::App& program, ReportCommand& command, TrainOptions& shared);
CLI::App& add_serve(CLI::App& program, ServeCommand& command);
CLI::App& add_inspect(CLI::App& program, InspectCommand& command, TrainOptions& shared);
CLI::App& add_ingest(CLI::App& program, IngestCommand& command);
CLI::App& add_synth(CLI::App& program, SynthOptions& options);

}  // namespace shoal::cli
