#include "base/checks.h"
#include "base/cpu.h"
#include "data/names.h"
#include "data/roles.h"
#include "files/file_source.h"
#include "files/synth.h"
#include "prepare/statistics.h"
#include "shoal/shoal.h"

namespace shoal {
namespace {

/// `inspect` is there to show what was guessed, so it reports the cells that contradict a guess and goes on. A column
/// named "label" and a vector that is typed as a list are the data's own word, and no guess.
void forgive_guesses(const Sample& sample, Schema& schema) {
  const NameIndex stored(sample.names);
  for (Column& column : schema.columns) {
    const std::optional<std::size_t> place = stored.find(feature_of(column.name));
    column.forgives_faults =
        !column.is_named && !equal_ignoring_case(column.name, "label") && !(place && sample.lists.contains(*place));
  }
}

}  // namespace

DataReport inspect(const std::vector<std::string>& data, const InspectOptions& options, const Context& context) {
  require_between("--head", options.head, 0, static_cast<int>(Sample::kMostRows));
  const FileSource source(data, options.text, context.cancelled);
  const Sample sample = sample_for(source, options.columns);
  ColumnOptions columns = options.columns;
  columns.preprocess.clear();
  Schema schema = infer_schema(sample, columns, Guesses::kFull);
  if (require_choice("--task", options.task, {"binary", "regression"}) == 1) schema.take_labels_as_numbers();
  if (!options.text.skip_bad_rows) forgive_guesses(sample, schema);
  DataReport report = describe(source, schema, usable_cores(), context);
  const NameIndex lists(schema.names(Role::kMulti));
  for (std::size_t column = 0; options.head > 0 && column < sample.names.size(); ++column) {
    const std::vector<std::string>& cells =
        lists.find_exactly(sample.names[column]) ? sample.as_written(column) : sample.cells[column];
    report.head.push_back({sample.names[column]});
    report.head.back().insert(report.head.back().end(), cells.begin(),
                              cells.begin() + std::min<std::ptrdiff_t>(options.head, std::ssize(cells)));
  }
  return report;
}

void synth(const SynthOptions& options, const Context& context) {
  write_synthetic_rows(options, usable_cores(), context);
}

}  // namespace shoal
