#include "base/report.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/train_output.h"
#include "cli/tune_command.h"
#include "files/part_files.h"
#include "python/bindings.h"
#include "shoal/error.h"

namespace shoal::python {
namespace {

/// Converts the command's arguments. They are bytes, because a file's name need not be text.
std::vector<std::string> words_of(const std::vector<nb::bytes>& given) {
  std::vector<std::string> arguments;
  arguments.reserve(given.size());
  for (const nb::bytes& argument : given) arguments.emplace_back(text_of(argument));
  return arguments;
}

/// A parsed `shoal train` that the Python package carries out, with the console on which it prints as the command does.
struct DelegatedCommand {
  explicit DelegatedCommand(cli::TrainCommand given) : command(std::move(given)), output(command, console) {}

  cli::TrainCommand command;
  cli::Console console;
  cli::TrainOutput output;
};

Progress::Stage stage_of_epoch(int epoch) {
  if (epoch == kTrialsEpoch) return Progress::Stage::kTrials;
  return epoch > 0 ? Progress::Stage::kTraining : Progress::Stage::kReading;
}

/// Returns the command if the package must carry it out, after the warnings about its flags. Otherwise returns None.
nb::object find_delegated(const std::vector<nb::bytes>& given) {
  std::vector<std::string> warnings;
  cli::Command command;
  try {
    command = cli::parse_arguments(words_of(given), &warnings);
  } catch (const InputError&) {
    // Running the command will report the error.
    return nb::none();
  }
  if (!cli::needs_python(command)) return nb::none();
  cli::Console console;
  for (const std::string& warning : warnings) warn(console.context(), warning);
  if (const auto* train = std::get_if<cli::TrainCommand>(&command)) {
    if (!train->note.empty()) console.print(train->note);
    return nb::cast(std::make_unique<DelegatedCommand>(*train));
  }
  if (const cli::ScoringCommand* scoring = cli::as_scoring(command)) return nb::cast(*scoring, nb::rv_policy::copy);
  if (const auto* tune = std::get_if<cli::TuneCommand>(&command)) return nb::cast(*tune, nb::rv_policy::copy);
  return nb::cast(std::get<cli::ExportCommand>(command), nb::rv_policy::copy);
}

/// A search of `shoal tune` whose trials the Python package runs, with the console on which it prints.
struct DelegatedSearch {
  explicit DelegatedSearch(const cli::TuneCommand& command) : opened(command, console) {}

  cli::Console console;
  cli::CommandSearch opened;
};

void bind_cluster_commands(nb::module_& module) {
  nb::class_<cli::ScoringCommand>(module, "ScoringCommand")
      .def_ro("cluster", &cli::ScoringCommand::cluster)
      .def_ro("out", &cli::ScoringCommand::out)
      .def_prop_ro("resources", [](const cli::ScoringCommand& self) { return self.options.resources; })
      .def_prop_ro("uses_gpu", [](const cli::ScoringCommand& self) { return self.options.device == "cuda"; })
      .def_prop_ro("worker_arguments", [](const cli::ScoringCommand& self) {
        std::vector<nb::bytes> words;
        words.reserve(self.worker_arguments.size());
        for (const std::string& word : self.worker_arguments) words.push_back(to_bytes(word));
        return words;
      });
  module.def("name_of_part", name_of_part, "part"_a, "parts"_a);
  module.def(
      "make_parts_folder", [](const std::string& folder, int parts) { make_parts_folder(folder, parts, true); },
      "folder"_a, "parts"_a);

  nb::class_<cli::TuneCommand>(module, "TuneCommand")
      .def_ro("cluster", &cli::TuneCommand::cluster)
      .def_ro("cpus", &cli::TuneCommand::cpus);
  nb::class_<DelegatedSearch>(module, "DelegatedSearch")
      .def(nb::init<const cli::TuneCommand&>(), "command"_a)
      .def_prop_ro("search", [](DelegatedSearch& self) -> Search& { return self.opened.search; })
      .def(
          "options_of", [](const DelegatedSearch& self, std::size_t trial) { return self.opened.trials.at(trial); },
          "trial"_a)
      .def(
          "announce", [](DelegatedSearch& self, std::size_t cpus) { self.opened.announce(cpus); }, "cpus"_a)
      .def("abandon", [](DelegatedSearch& self) { self.opened.abandon(); })
      .def("finish", [](DelegatedSearch& self) { self.opened.finish(); });
}

}  // namespace

void bind_command(nb::module_& module) {
  bind_cluster_commands(module);
  nb::class_<cli::ExportCommand>(module, "ExportCommand")
      .def_ro("folder", &cli::ExportCommand::folder)
      .def_ro("data", &cli::ExportCommand::data)
      .def_ro("options", &cli::ExportCommand::options)
      .def_ro("column", &cli::ExportCommand::column)
      .def_ro("out", &cli::ExportCommand::out)
      .def_ro("onnx", &cli::ExportCommand::onnx);
  module.def("find_delegated", find_delegated, "arguments"_a,
             nb::sig("def find_delegated(arguments: list[bytes]) -> "
                     "DelegatedCommand | ExportCommand | ScoringCommand | TuneCommand | None"));
  module.def(
      "run_command",
      [](const std::vector<nb::bytes>& given) {
        const std::vector<std::string> arguments = words_of(given);
        const nb::gil_scoped_release release;
        return cli::run("", arguments);
      },
      "arguments"_a);

  nb::class_<DelegatedCommand>(module, "DelegatedCommand")
      .def_prop_ro("options", [](const DelegatedCommand& self) { return self.command.options; })
      .def_prop_ro("cluster", [](const DelegatedCommand& self) { return self.command.cluster; })
      .def(
          "print", [](DelegatedCommand& self, std::string_view line) { self.console.print(line); }, "line"_a)
      .def(
          "show_progress",
          [](DelegatedCommand& self, int epoch, double fraction, std::uint64_t rows, std::optional<double> loss,
             double seconds) {
            self.console.context().progress({.stage = stage_of_epoch(epoch),
                                             .fraction = fraction,
                                             .rows = rows,
                                             .seconds = seconds,
                                             .epoch = epoch,
                                             .loss = loss});
          },
          "epoch"_a, "fraction"_a, "rows"_a, "loss"_a.none(), "seconds"_a)
      .def(
          "print_validation",
          [](DelegatedCommand& self, std::string_view record, bool is_best) {
            self.output.print_validation(Json::parse(record), is_best);
          },
          "record"_a, "is_best"_a)
      .def(
          "print_epoch",
          [](DelegatedCommand& self, std::string_view record) { self.output.print_epoch(Json::parse(record)); },
          "record"_a)
      .def(
          "print_result",
          [](DelegatedCommand& self, std::string_view report, std::uint64_t ids) {
            self.output.print_result(Json::parse(report), ids);
          },
          "report"_a, "ids"_a);
}

}  // namespace shoal::python
