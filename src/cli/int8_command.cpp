#include "cli/int8_command.h"

#include <fmt/format.h>

#include "base/report.h"
#include "base/text.h"
#include "cli/metrics_output.h"
#include "model/manifest.h"
#include "shoal/shoal.h"
#include "train/run_folder.h"

namespace shoal::cli {
namespace {

/// Returns the text that compares the two models on the command's rows, and adds their metrics to the `report`.
std::string measure_cost(const Model& small, const Model& original, const ExportCommand& command,
                         const Context& context, Json& report) {
  if (!original.is_for_retrieval()) {
    const Analysis analysis = small.compare(original, command.data, command.options, context);
    report.update(to_json(analysis));
    return describe_differences(analysis.differences, command.folder);
  }
  report.update(to_json(small.evaluate(command.data, command.options, context)));
  const Json before = to_json(original.evaluate(command.data, command.options, without_messages(context)));
  std::string text;
  for (const char* key : {"recall", "ndcg", "hit_rate"}) {
    report["comparison"][key] = {{"other", before.at(key)},
                                 {"difference", report.at(key).get<double>() - before.at(key).get<double>()}};
    text += fmt::format("{:<8} {} in place of {}\n", key, format_figure(report.at(key)), format_figure(before.at(key)));
  }
  return text;
}

}  // namespace

void export_int8(const ExportCommand& command, Console& console) {
  const Model original = Model::load(command.folder);
  if (std::error_code ignored; fs::equivalent(RunFolder::find_model(command.folder), command.out, ignored))
    throw InputError("--out is the model itself, whose weights int8 would lose for good. Choose another folder.");
  check_model_destination(command.out, command.overwrite);
  const Model small = original.quantize();
  Json report = {{"table_bytes", small.table_bytes()}, {"original_table_bytes", original.table_bytes()}};
  const std::string cost = command.data.empty()
                               ? "To see what that costs in accuracy, name labelled rows after the model.\n"
                               : measure_cost(small, original, command, console.context(), report);
  small.save(command.out, command.overwrite);
  console.print_result(command.json
                           ? to_text(report)
                           : fmt::format("wrote {}, whose tables take {} in place of {}\n{}", shown(command.out),
                                         in_bytes(small.table_bytes()), in_bytes(original.table_bytes()), cost));
}

}  // namespace shoal::cli
