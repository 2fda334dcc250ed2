#include "base/report.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/train_output.h"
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

cli::Command parse_or_nothing(const std::vector<nb::bytes>& given) {
  try {
    return cli::parse_arguments(words_of(given));
  } catch (const InputError&) {
    // Running the command will report the error.
    return {};
  }
}

/// Gives a command that the package carries out the same warnings about its flags as any other.
void warn_of_flags(const std::vector<nb::bytes>& given) {
  std::vector<std::string> warnings;
  cli::parse_arguments(words_of(given), &warnings);
  cli::Console console;
  for (const std::string& warning : warnings) warn(console.context(), warning);
}

std::unique_ptr<DelegatedCommand> find_delegated(const std::vector<nb::bytes>& given) {
  const cli::Command command = parse_or_nothing(given);
  const auto* train = std::get_if<cli::TrainCommand>(&command);
  if (train == nullptr || !train->needs_python()) return nullptr;
  warn_of_flags(given);
  auto delegated = std::make_unique<DelegatedCommand>(*train);
  if (!train->note.empty()) delegated->console.print(train->note);
  return delegated;
}

std::optional<cli::ExportCommand> find_export(const std::vector<nb::bytes>& given) {
  const cli::Command command = parse_or_nothing(given);
  const auto* exported = std::get_if<cli::ExportCommand>(&command);
  if (exported == nullptr || !exported->needs_python()) return std::nullopt;
  warn_of_flags(given);
  return *exported;
}

}  // namespace

void bind_command(nb::module_& module) {
  nb::class_<cli::ExportCommand>(module, "ExportCommand")
      .def_static("find", find_export, "arguments"_a)
      .def_ro("folder", &cli::ExportCommand::folder)
      .def_ro("data", &cli::ExportCommand::data)
      .def_ro("options", &cli::ExportCommand::options)
      .def_ro("column", &cli::ExportCommand::column)
      .def_ro("out", &cli::ExportCommand::out)
      .def_ro("onnx", &cli::ExportCommand::onnx);
  module.def(
      "run_command",
      [](const std::vector<nb::bytes>& given) {
        const std::vector<std::string> arguments = words_of(given);
        const nb::gil_scoped_release release;
        return cli::run("", arguments);
      },
      "arguments"_a);

  nb::class_<DelegatedCommand>(module, "DelegatedCommand")
      .def_static("find", find_delegated, "arguments"_a,
                  nb::sig("def find(arguments: Sequence[bytes]) -> DelegatedCommand | None"))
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
