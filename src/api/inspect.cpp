#include "base/checks.h"
#include "base/cpu.h"
#include "data/names.h"
#include "data/schema_inference.h"
#include "files/file_source.h"
#include "files/join_files.h"
#include "options/settings.h"
#include "prepare/classes.h"
#include "prepare/data_report.h"
#include "prepare/join_builder.h"
#include "shoal/shoal.h"

namespace shoal {
namespace {

/// Makes bad cells count as missing in the columns whose role was guessed, so that `inspect` reports them and goes on.
/// A role is not a guess if an option gives it, if the column is named "label", or if the column's type is a list.
void allow_bad_cells_in_guessed_columns(const Sample& sample, Schema& schema) {
  const NameIndex stored(sample.names);
  for (Column& column : schema.columns) {
    const std::optional<std::size_t> place = stored.find(feature_of(column.name));
    column.bad_cells_are_missing = !column.has_given_role && !equal_ignoring_case(column.name, "label") &&
                                   !(place && sample.lists.contains(*place));
  }
}

std::shared_ptr<const Joins> joins_of(const Source& source, const std::vector<JoinSource>& tables, const Schema& schema,
                                      const PassContext& passes) {
  JoinBuilder builder(schema, nullptr, passes);
  for (const JoinSource& table : tables) builder.add_table(table);
  if (!schema.histories.empty()) {
    if (source.rereading == Rereading::kImpossible)
      throw InputError(format_message("{}: to inspect a {--history}, save the data to a file first.", source.name()));
    builder.add_log(source);
  }
  return builder.finish(schema);
}

}  // namespace

DataReport inspect(const std::vector<std::string>& data, const InspectOptions& options, const Context& context) {
  require_between("--head", options.head, 0, static_cast<int>(Sample::kMostRows));
  const FileSource source(data, options.text, context.cancelled);
  const std::vector<JoinSource> tables = open_joins(options.columns.join, options.text, context.cancelled);
  const Sample sample = sample_for(JoinedSource(source, tables, options.columns), options.columns);
  ColumnOptions columns = options.columns;
  columns.preprocess.clear();
  Schema schema = infer_schema(sample, columns, GuessLevel::kFull);
  check_values(&TrainOptions::model, {.task = options.task});
  set_tasks(schema.labels, options.task);
  const Hosts one_host;
  const PassContext passes(usable_cores(), context, one_host);
  find_classes(source, schema, passes);
  if (!options.text.skip_bad_rows) allow_bad_cells_in_guessed_columns(sample, schema);
  DataReport report = describe(source, schema, joins_of(source, tables, schema, passes).get(), usable_cores(), context);
  const NameIndex lists(schema.names(Role::kMulti));
  for (std::size_t column = 0; options.head > 0 && column < sample.names.size(); ++column) {
    if (sample.joined.contains(column)) continue;
    const std::vector<std::string>& cells =
        lists.find_exactly(sample.names[column]) ? sample.as_written(column) : sample.cells[column];
    report.head.push_back({sample.names[column]});
    report.head.back().insert(report.head.back().end(), cells.begin(),
                              cells.begin() + std::min<std::ptrdiff_t>(options.head, std::ssize(cells)));
  }
  return report;
}

}  // namespace shoal
